"""Every word that a participant reads. All of it is plain text; a blank line starts a paragraph."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, StringConstraints, model_validator

from conceptgauge.utilities.options import Options

Text: TypeAlias = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=50_000)]


class Question(Options):
    """A question of the quiz that follows the practice."""

    question: Text
    options: tuple[Text, ...] = Field(min_length=2, max_length=9)
    answer: Text
    """The right option, word for word."""

    @model_validator(mode="after")
    def _answer_is_an_option(self) -> Self:
        if self.options.count(self.answer) != 1:
            raise ValueError(f"the answer {self.answer!r} must be exactly one of the options, word for word.")
        return self


QUIZ = (
    Question(
        question="What should you answer when you see a new image?",
        options=("What the image really shows", "What the model will say", "The answer I like best"),
        answer="What the model will say",
    ),
    Question(
        question="Is the model always right?",
        options=("No, it makes mistakes", "Yes, it is always right"),
        answer="No, it makes mistakes",
    ),
)


class Texts(Options):
    """The wording of the pages, in any language."""

    language: str = Field(default="en", pattern=r"^[A-Za-z]{2,3}(-[A-Za-z0-9]{2,8})*$")
    direction: Literal["ltr", "rtl"] = "ltr"
    title: Text = "Predict the model"
    consent_heading: Text = "Before you start"
    agree: Text = "I agree to take part"
    decline: Text = "I do not agree"
    declined: Text = "You have chosen not to take part. Nothing about you was stored."
    declined_after_start: Text = (
        "You have chosen not to go on. What you did earlier in this study is still stored. "
        "To have it erased, write to the researcher."
    )
    instructions_heading: Text = "Your task"
    instructions: Text = (
        "A computer model sorts images into classes. It is sometimes wrong.\n\n"
        "In each round you first study some examples together with what the model said about them. Then you see "
        "new images, and predict what the model will say. The examples stay in view.\n\n"
        "Answer what the model will say, even where you think that the model is wrong."
    )
    explanation_help: Text = "Each example comes with an explanation, which highlights parts of the image."
    control_help: Text = "The highlighted parts are bright and have a yellow outline. The rest is dimmed."
    panel_heading: Text = "How the model decides"
    panel_help: Text = (
        "The model relies on visual patterns, called concepts. Each row shows one concept in a few images, "
        "and how much it speaks for (+) or against (\u2212) each answer."
    )
    concept_help: Text = (
        "Each example comes with the concepts that mattered most. "
        "The number says how much a concept speaks for (+) or against (\u2212) the model's answer."
    )
    marks_help: Text = "A yellow outline shows where a concept is strongest. The rest of the image is dimmed."
    weight_help: Text = "The number says how much these words speak for (+) or against (\u2212) the model's answer."
    low_help: Text = (
        "Some concepts have two ends, like light and dark. A name with \u201c(low)\u201d stands for the opposite end, "
        "which can speak for another answer."
    )
    concept: Text = "Concept"
    low: Text = "low"
    practice: Text = "Practice"
    practice_help: Text = "First, a short practice. It does not count."
    round: Text = "Round"
    round_help: Text = "Study the examples and look for what makes the model give each answer."
    training_heading: Text = "Study this example"
    test_heading: Text = "What will the model say?"
    image: Text = "Image"
    explanation: Text = "Explanation"
    model_says: Text = "The model says"
    examples: Text = "Examples you have studied"
    enlarge: Text = "Tap or click a picture to enlarge it."
    close: Text = "Close"
    not_loaded: Text = "A picture did not load. Please reload this page."
    next: Text = "Continue"
    progress: Text = "Progress"
    quiz_heading: Text = "A quick check"
    quiz_retry: Text = "At least one answer was not right. Please read the instructions and try again."
    screened_out: Text = "The answers to the check were not right, so the study ends here. Thank you for your time."
    end_heading: Text = "Thank you"
    code: Text = "Your completion code"
    pseudonym: Text = "Your participant number"
    pseudonym_help: Text = "Please keep this number. To have your answers erased, send it to the researcher."
    return_with_code: Text = "Please go back to Prolific with the button below, and return your submission there."
    return_by_hand: Text = (
        "Please return your submission: go back to Prolific and choose \u201cCancel participation\u201d."
    )
    return_if_stuck: Text = (
        "If you cannot finish this study, please return your submission: "
        "go back to Prolific and choose \u201cCancel participation\u201d."
    )
    return_to_prolific: Text = "Return to Prolific"
    full: Text = "This study has all the participants it needs. Thank you for your interest."
    already_taken: Text = "You have already started this study. Please continue in the browser where you began."
    error: Text = (
        "That did not work, and nothing was changed. This study needs cookies and the full link you were sent."
    )


_FOR_TEXTS = {
    "instructions": Texts().instructions.replace("images", "texts"),
    "explanation_help": "Each example comes with an explanation, which marks some of its words.",
    "panel_help": (
        "The model relies on patterns of words, called concepts. Each row shows one concept in a few texts, "
        "and how much it speaks for (+) or against (\u2212) each answer."
    ),
    "marks_help": "The marked words are those that a concept depends on most.",
    "image": "Text",
}
QUIZ_FOR_TEXTS = (
    Question(
        question="What should you answer when you see a new text?",
        options=("What the text really means", *QUIZ[0].options[1:]),
        answer=QUIZ[0].answer,
    ),
    *QUIZ[1:],
)


def worded_for_texts(texts: Texts) -> Texts:
    """The defaults speak of images. What the researcher has written stays."""
    defaults = {name: text for name, text in _FOR_TEXTS.items() if name not in texts.model_fields_set}
    return texts.model_copy(update=defaults)
