"""What a researcher decides before a study runs: the [study] table of a config."""

from typing import Annotated, Self, TypeAlias

from pydantic import Field, NonNegativeInt, PositiveInt, StrictInt, StringConstraints, model_validator

from conceptgauge.study.texts import QUIZ, Question, Text, Texts
from conceptgauge.utilities.options import Options

Code: TypeAlias = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
CODES = ("completion_code", "screened_out_code", "failed_quiz_code", "no_consent_code", "full_code")


class Design(Options):
    """A study's protocol. It is frozen in the study's manifest.

    Examples:
        >>> design = cg.study.Design(consent="I agree to take part.", debrief="Thank you.", blocks=2)
        >>> design.blocks * design.test_trials
        14
    """

    consent: Text
    """What people agree to before they start."""
    debrief: Text
    """What they read at the end."""
    classes: tuple[StrictInt | str, ...] | None = Field(default=None, min_length=2, max_length=9)
    """The 2 to 9 possible answers, by name or index. Default: the two classes that the model confuses most."""
    class_names: tuple[Text, ...] | None = None
    """What participants read for each of `classes`. Default: the data's names."""
    seed: int = 0
    """Decides the items, each person's order of trials, and ties in the assignment."""
    blocks: int = Field(default=3, ge=1, le=20)
    """Rounds of examples, each followed by its questions."""
    training_trials: int = Field(default=5, ge=1, le=50)
    """Examples in each block. Left unset, it grows to the number of classes."""
    test_trials: int = Field(default=7, ge=1, le=200)
    """Scored questions in each block. Left unset, it grows to the number of classes."""
    catch_trials: NonNegativeInt = 1
    """Unscored questions in each block, which repeat one of the examples in view."""
    practice_trials: int = Field(default=2, ge=0, le=20)
    """Examples, and as many questions, in the unscored practice block."""
    mistake_share: float = Field(default=0.5, ge=0, le=1)
    """The share of items that the model gets wrong."""
    concepts_shown: int = Field(default=3, ge=1, le=6)
    """Concepts in the explanation of one example."""
    quiz: tuple[Question, ...] = Field(default=QUIZ, max_length=20)
    """Questions on the instructions, each with `question`, `options` and the right `answer`. `[]` skips the quiz."""
    quiz_tries: int = Field(default=2, ge=1, le=10)
    """Whoever fails the quiz this often is screened out."""
    max_failed_catch_trials: NonNegativeInt = 1
    """Whoever fails more is excluded from the analysis, and still gets the completion code."""
    min_median_seconds: float = Field(default=0.0, ge=0)
    """Whoever is faster on the median test trial is excluded from the analysis."""
    participants: PositiveInt | None = None
    """People in each condition; once all are full, newcomers are turned away. Default: no limit."""
    expire_minutes: float = Field(default=30.0, gt=0)
    """An unfinished person's place is given to another after this long without an answer."""
    completion_code: Code | None = None
    """Shown at the end, as Prolific needs. Default: each person's own pseudonym."""
    screened_out_code: Code | None = None
    """Shown to those who fail the quiz, with no request for a return. On Prolific, use `failed_quiz_code`."""
    texts: Texts = Texts()
    """The other words on the pages."""
    failed_quiz_code: Code | None = None
    """For those who fail the quiz. On Prolific, give it the action that requests a return."""
    no_consent_code: Code | None = None
    """For those from Prolific who decline. Give it the action that requests a return."""
    full_code: Code | None = None
    """For those from Prolific who find the study full. Give it the action that requests a return."""
    prolific_only: bool = False
    """Refuse a link without a Prolific id, so that nobody can take part a second time without theirs."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.catch_trials > self.training_trials:
            raise ValueError("catch_trials repeat a block's examples, so there cannot be more than training_trials.")
        if self.class_names is not None and len(self.class_names) != len(self.classes or ()):
            raise ValueError("class_names needs `classes`, and one name for each of them.")
        if self.screened_out_code and self.failed_quiz_code:
            raise ValueError("screened_out_code and failed_quiz_code both go to those who fail the quiz. Keep one.")
        for paid in ("completion_code", "screened_out_code"):
            for other in CODES[CODES.index(paid) + 1 :]:
                if getattr(self, paid) is not None and getattr(self, paid) == getattr(self, other):
                    raise ValueError(f"{other} must differ from {paid}.")
        return self
