"""The papers behind the built-in metrics, for the methods paragraph and the BibTeX file that a report exports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_CVPR = "IEEE/CVF Conference on Computer Vision and Pattern Recognition"
_ICLR = "International Conference on Learning Representations"
_ICML = "International Conference on Machine Learning"
_NEURIPS = "Advances in Neural Information Processing Systems"


@dataclass(frozen=True)
class Paper:
    """`authors` and `title` are in BibTeX's notation. `venue` is a conference, or an arXiv number."""

    key: str
    authors: str
    title: str
    venue: str
    year: int

    @property
    def bibtex(self) -> str:
        kind, place = "inproceedings", f"booktitle = {{{self.venue}}}"
        if self.venue.startswith("arXiv:"):
            kind, place = "article", f"journal = {{arXiv preprint {self.venue}}}"
        fields = [f"author = {{{self.authors}}}", f"title = {{{self.title}}}", place, f"year = {{{self.year}}}"]
        return f"@{kind}{{{self.key},\n  " + ",\n  ".join(fields) + "\n}\n"


_BAU = Paper(
    "bau2017network",
    "David Bau and Bolei Zhou and Aditya Khosla and Aude Oliva and Antonio Torralba",
    "Network Dissection: Quantifying Interpretability of Deep Visual Representations",
    "IEEE Conference on Computer Vision and Pattern Recognition",
    2017,
)
_COLIN = Paper(
    "colin2022what",
    r"Julien Colin and Thomas Fel and R{\'e}mi Cad{\`e}ne and Thomas Serre",
    "What {I} Cannot Predict, {I} Do Not Understand: A Human-Centered Evaluation Framework for Explainability Methods",
    _NEURIPS,
    2022,
)
_DE_SANTIS = Paper(
    "desantis2026learning",
    "De Santis, Antonio and Schrasing Tong and Marco Brambilla and Lalana Kagal",
    "Learning Concept Bottleneck Models from Mechanistic Explanations",
    _ICLR,
    2026,
)
_FEL_CRAFT = Paper(
    "fel2023craft",
    "Thomas Fel and Agustin Picard and Louis Bethune and Thibaut Boissin and David Vigouroux and Julien Colin and "
    r"R{\'e}mi Cad{\`e}ne and Thomas Serre",
    "{CRAFT}: Concept Recursive Activation {FacTorization} for Explainability",
    _CVPR,
    2023,
)
_FEL_HOLISTIC = Paper(
    "fel2023holistic",
    r"Thomas Fel and Victor Boutin and Mazda Moayeri and R{\'e}mi Cad{\`e}ne and Louis Bethune and "
    r"L{\'e}o And{\'e}ol and Mathieu Chalvidal and Thomas Serre",
    "A Holistic Approach to Unifying Automatic Concept Extraction and Concept Importance Estimation",
    "arXiv:2306.07304",
    2023,
)
_FONG = Paper(
    "fong2018net2vec",
    "Ruth Fong and Andrea Vedaldi",
    "{Net2Vec}: Quantifying and Explaining how Concepts are Encoded by Filters in Deep Neural Networks",
    _CVPR,
    2018,
)
_GOYAL = Paper(
    "goyal2019explaining",
    "Yash Goyal and Amir Feder and Uri Shalit and Been Kim",
    "Explaining Classifiers with Causal Concept Effect ({CaCE})",
    "arXiv:1907.07165",
    2019,
)
_GURNEE = Paper(
    "gurnee2023finding",
    "Wes Gurnee and Neel Nanda and Matthew Pauly and Katherine Harvey and Dmitrii Troitskii and Dimitris Bertsimas",
    "Finding Neurons in a Haystack: Case Studies with Sparse Probing",
    "arXiv:2305.01610",
    2023,
)
_HUANG = Paper(
    "huang2023evaluation",
    "Qihan Huang and Mengqi Xue and W. Huang and Haofei Zhang and Jie Song and Yongcheng Jing and Mingli Song",
    "Evaluation and Improvement of Interpretability for Self-Explainable Part-Prototype Networks",
    "IEEE/CVF International Conference on Computer Vision",
    2023,
)
_KARVONEN = Paper(
    "karvonen2025saebench",
    "Adam Karvonen and Can Rager and Johnny Lin and Curt Tigges and Joseph Bloom and David Chanin and others",
    "{SAEBench}: A Comprehensive Benchmark for Sparse Autoencoders in Language Model Interpretability",
    "arXiv:2503.09532",
    2025,
)
_KIM = Paper(
    "kim2018interpretability",
    "Been Kim and Martin Wattenberg and Justin Gilmer and Carrie Cai and James Wexler and Fernanda Viegas and "
    "Rory Sayres",
    "Interpretability Beyond Feature Attribution: Quantitative Testing with Concept Activation Vectors ({TCAV})",
    _ICML,
    2018,
)
_KOH = Paper(
    "koh2020concept",
    "Pang Wei Koh and Thao Nguyen and Yew Siang Tang and Stephen Mussmann and Emma Pierson and Been Kim and "
    "Percy Liang",
    "Concept Bottleneck Models",
    _ICML,
    2020,
)
_LIEBERUM = Paper(
    "lieberum2024gemma",
    "Tom Lieberum and Senthooran Rajamanoharan and Arthur Conmy and Lewis Smith and Nicolas Sonnerat and "
    r"Vikrant Varma and J{\'a}nos Kram{\'a}r and Anca Dragan and Rohin Shah and Neel Nanda",
    "{Gemma Scope}: Open Sparse Autoencoders Everywhere All At Once on {Gemma} 2",
    "arXiv:2408.05147",
    2024,
)
_NAUTA = Paper(
    "nauta2023pipnet",
    r"Meike Nauta and J{\"o}rg Schl{\"o}tterer and Maurice van Keulen and Christin Seifert",
    "{PIP-Net}: Patch-Based Intuitive Prototypes for Interpretable Image Classification",
    _CVPR,
    2023,
)
_OIKARINEN_CLIP = Paper(
    "oikarinen2023clip",
    "Tuomas Oikarinen and Tsui-Wei Weng",
    "{CLIP-Dissect}: Automatic Description of Neuron Representations in Deep Vision Networks",
    _ICLR,
    2023,
)
_OIKARINEN_CHECKS = Paper(
    "oikarinen2025evaluating",
    "Tuomas Oikarinen and Ge Yan and Tsui-Wei Weng",
    "Evaluating Neuron Explanations: A Unified Framework with Sanity Checks",
    _ICML,
    2025,
)
_PARISINI = Paper(
    "parisini2025leakage",
    "Enrico Parisini and Tapabrata Chakraborti and Chris Harbron and Ben D. MacArthur and Christopher R. S. Banerji",
    "Leakage and Interpretability in Concept-Based Models",
    "arXiv:2504.14094",
    2025,
)
_PAULO = Paper(
    "paulo2025sparse",
    r"Gon{\c{c}}alo Paulo and Nora Belrose",
    "Sparse Autoencoders Trained on the Same Data Learn Different Features",
    "arXiv:2501.16615",
    2025,
)
_SACHA = Paper(
    "sacha2024interpretability",
    r"Miko{\l}aj Sacha and Bartosz Jura and Dawid Rymarczyk and {\L}ukasz Struski and Jacek Tabor and "
    r"Bartosz Zieli{\'n}ski",
    "Interpretability Benchmark for Evaluating Spatial Misalignment of Prototypical Parts Explanations",
    "AAAI Conference on Artificial Intelligence",
    2024,
)
_SAGAWA = Paper(
    "sagawa2020distributionally",
    "Shiori Sagawa and Pang Wei Koh and Tatsunori B. Hashimoto and Percy Liang",
    "Distributionally Robust Neural Networks for Group Shifts: On the Importance of Regularization for Worst-Case "
    "Generalization",
    _ICLR,
    2020,
)
_SRIVASTAVA = Paper(
    "srivastava2024vlg",
    "Divyansh Srivastava and Ge Yan and Tsui-Wei Weng",
    "{VLG-CBM}: Training Concept Bottleneck Models with Vision-Language Guidance",
    _NEURIPS,
    2024,
)
_YEH = Paper(
    "yeh2020completeness",
    "Chih-Kuan Yeh and Been Kim and Sercan Arik and Chun-Liang Li and Tomas Pfister and Pradeep Ravikumar",
    "On Completeness-aware Concept-Based Explanations in Deep Neural Networks",
    _NEURIPS,
    2020,
)

PAPERS: dict[str, tuple[Paper, ...]] = {
    "concept_accuracy": (_KOH,),
    "intervention": (_KOH,),
    "leakage": (_PARISINI,),
    "sparse_probing": (_GURNEE, _KARVONEN),
    "part_consistency": (_HUANG,),
    "part_purity": (_NAUTA,),
    "locality": (_SACHA,),
    "explanation_size": (_DE_SANTIS, _SRIVASTAVA, _NAUTA),
    "tcav": (_KIM,),
    "cace": (_GOYAL,),
    "completeness": (_YEH,),
    "concept_shap": (_YEH,),
    "sobol": (_FEL_CRAFT,),
    "deletion": (_FEL_HOLISTIC,),
    "insertion": (_FEL_HOLISTIC,),
    "group_accuracy": (_SAGAWA,),
    "reconstruction": (_KARVONEN,),
    "loss_recovered": (_KARVONEN,),
    "unit_iou": (_BAU,),
    "net2vec": (_FONG,),
    "unit_agreement": (_OIKARINEN_CHECKS,),
    "naming": (_OIKARINEN_CLIP,),
    "part_stability": (_HUANG,),
    "dictionary_stability": (_PAULO,),
    "utility": (_COLIN,),
    "simulated_utility": (_COLIN,),
}
"""By a metric's name: where its question or its formula comes from. Its conventions say how it is computed here."""


def papers_of_set(options: Mapping[str, Any]) -> tuple[Paper, ...]:
    """The papers behind a concept set, from its options in a run's config."""
    if "gemma-scope" in str(options.get("path", "")).lower():
        return (_LIEBERUM,)
    return ()
