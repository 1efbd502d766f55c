"""IU X-Ray's MeSH codes as findings: reference labels that are independent of the labeller.

Codes read "Heading/qualifier/qualifier;Heading/...", as the collection's coders wrote them.
"""

from collections.abc import Mapping

MESH_COLUMN = "mesh"

_BY_HEADING: Mapping[str, tuple[str, ...]] = {
    "cardiomegaly": ("Cardiomegaly",),
    "nodule": ("Lung Lesion",),
    "mass": ("Lung Lesion",),
    "opacity": ("Lung Opacity",),
    "airspace disease": ("Lung Opacity",),
    "infiltrate": ("Lung Opacity",),
    "pulmonary edema": ("Edema",),
    "pulmonary congestion": ("Edema",),
    "heart failure": ("Edema",),
    "consolidation": ("Consolidation",),
    "pneumonia": ("Pneumonia",),
    "pulmonary atelectasis": ("Atelectasis",),
    "pneumothorax": ("Pneumothorax",),
    "hemopneumothorax": ("Pneumothorax", "Pleural Effusion"),
    "hydropneumothorax": ("Pneumothorax", "Pleural Effusion"),
    "pleural effusion": ("Pleural Effusion",),
    "hemothorax": ("Pleural Effusion",),
    "fractures, bone": ("Fracture",),
    "catheters, indwelling": ("Support Devices",),
    "tube, inserted": ("Support Devices",),
    "implanted medical device": ("Support Devices",),
    "medical device": ("Support Devices",),
    "stents": ("Support Devices",),
    "calcified granuloma": ("Granuloma",),
    "granuloma": ("Granuloma",),
    "granulomatous disease": ("Granuloma",),
    "emphysema": ("Emphysema",),
    "pulmonary emphysema": ("Emphysema",),
    "bullous emphysema": ("Emphysema",),
    "pulmonary disease, chronic obstructive": ("Emphysema",),
    "cicatrix": ("Scarring",),
    "fibrosis": ("Scarring",),
    "pulmonary fibrosis": ("Scarring",),
    "lung diseases, interstitial": ("Interstitial Markings",),
    "diaphragmatic eventration": ("Elevated Hemidiaphragm",),
    "atherosclerosis": ("Aortic Calcification",),
    "hernia, hiatal": ("Hiatal Hernia",),
    "spondylosis": ("Degenerative Changes",),
    "osteophyte": ("Degenerative Changes",),
    "arthritis": ("Degenerative Changes",),
    "scoliosis": ("Scoliosis",),
    "surgical instruments": ("Postsurgical Changes",),
    "sutures": ("Postsurgical Changes",),
    "spinal fusion": ("Postsurgical Changes",),
    "pneumonectomy": ("Postsurgical Changes",),
    "mastectomy": ("Postsurgical Changes",),
}
_BY_QUALIFIER: Mapping[str, str] = {
    "hypoinflation": "Low Lung Volumes",
    "hyperdistention": "Hyperinflation",
    "tortuous": "Tortuous Aorta",
    "degenerative": "Degenerative Changes",
    "blunted": "Blunted Costophrenic Angle",
}
_BY_BOTH: Mapping[tuple[str, str], str] = {
    ("calcinosis", "lymph nodes"): "Calcified Lymph Nodes",
    ("calcinosis", "hilum"): "Calcified Lymph Nodes",
    ("calcinosis", "mediastinum"): "Calcified Lymph Nodes",
    ("calcinosis", "aorta"): "Aortic Calcification",
    ("calcinosis", "aorta, thoracic"): "Aortic Calcification",
    ("markings", "interstitial"): "Interstitial Markings",
    ("lung", "interstitial"): "Interstitial Markings",
    ("markings", "bronchovascular"): "Bronchovascular Crowding",
    ("diaphragm", "elevated"): "Elevated Hemidiaphragm",
    ("deformity", "spine"): "Vertebral Wedging",
    ("deformity", "thoracic vertebrae"): "Vertebral Wedging",
    ("deformity", "lumbar vertebrae"): "Vertebral Wedging",
}
_LARGE = frozenset({"enlarged", "prominent", "borderline"})
_HEART = frozenset({"cardiac shadow", "heart", "heart ventricles", "heart atria"})


def coded_findings(codes: str) -> frozenset[str]:
    """The `chest` findings among one study's codes. Codes for anything else are ignored."""
    findings: set[str] = set()
    for code in codes.lower().split(";"):
        heading, *qualifiers = (" ".join(part.split()) for part in code.split("/"))
        findings.update(_findings(heading, frozenset(qualifiers)))
        findings.update(_BY_QUALIFIER[one] for one in qualifiers if one in _BY_QUALIFIER)
        findings.update(_BY_BOTH[heading, one] for one in qualifiers if (heading, one) in _BY_BOTH)
    return frozenset(findings)


def _findings(heading: str, qualifiers: frozenset[str]) -> tuple[str, ...]:
    if "breast" in qualifiers and heading != "surgical instruments":
        return ()
    if heading in _HEART and qualifiers & _LARGE:
        return ("Cardiomegaly",)
    if heading == "mediastinum" and qualifiers & _LARGE and "lymph nodes" not in qualifiers:
        return ("Enlarged Cardiomediastinum",)
    if heading in ("thickening", "cicatrix") and "pleura" in qualifiers:
        return ("Pleural Other",)
    return _BY_HEADING.get(heading, ())
