"""The SNOMED CT codes that class names are given. Each row is a code, its meaning and synonyms."""

from delineo_engine.core.volumes.terminology import Code


def _index_by_name(*rows: tuple[str, ...]) -> dict[str, Code]:
    return {
        name.lower().replace(",", ""): Code("SCT", value, names[0])
        for value, *names in rows
        for name in names
    }


ANATOMICAL_STRUCTURE = Code("SCT", "91723000", "Anatomical Structure")
ABNORMAL_STRUCTURE = Code("SCT", "49755003", "Morphologically Abnormal Structure")
LEFT = Code("SCT", "7771000", "Left")
RIGHT = Code("SCT", "24028007", "Right")
BILATERAL = Code("SCT", "51440002", "Bilateral")

ORGANS = _index_by_name(
    ("10200004", "Liver"),
    ("78961009", "Spleen"),
    ("64033007", "Kidney"),
    ("15776009", "Pancreas"),
    ("39607008", "Lung"),
    ("80891009", "Heart"),
    ("12738006", "Brain"),
    ("41216001", "Prostate", "prostate gland"),
    ("272673000", "Bone"),
    ("23451007", "Adrenal gland", "adrenal"),
    ("15825003", "Aorta"),
    ("89837001", "Bladder", "urinary bladder"),
    ("38266002", "Entire body", "body", "external"),
    ("30315005", "Small intestine", "small bowel"),
    ("119238007", "Brain Stem", "brainstem"),
    ("76752008", "Breast"),
    ("71854001", "Colon"),
    ("38848004", "Duodenum"),
    ("32849002", "Esophagus", "oesophagus"),
    ("28231008", "Gallbladder", "gall bladder"),
    ("64131007", "Inferior vena cava", "ivc"),
    ("48345005", "Superior vena cava", "svc"),
    ("45289007", "Parotid gland", "parotid"),
    ("54019009", "Submandibular gland"),
    ("34402009", "Rectum"),
    ("2748008", "Spinal cord", "spinalcord"),
    ("421060004", "Spine"),
    ("69695003", "Stomach"),
    ("69748006", "Thyroid", "thyroid gland"),
    ("44567001", "Trachea"),
    ("4596009", "Larynx"),
    ("35039007", "Uterus"),
    ("15497006", "Ovary", "ovaries"),
    ("40689003", "Testis", "testes"),
    ("64739004", "Seminal Vesicle"),
    ("87953007", "Ureter"),
    ("13648007", "Urethra"),
    ("81745001", "Eye"),
    ("18234004", "Optic nerve"),
    ("244453006", "Optic chiasm"),
    ("113305005", "Cerebellum"),
    ("5366008", "Hippocampus"),
    ("42695009", "Thalamus"),
    ("89546000", "Skull"),
    ("91609006", "Mandible"),
    ("51282000", "Vertebra", "vertebrae"),
    ("113197003", "Rib"),
    ("56873002", "Sternum"),
    ("51299004", "Clavicle", "clavicula"),
    ("79601000", "Scapula"),
    ("85050009", "Humerus"),
    ("54735007", "Sacrum"),
    ("71341001", "Femur"),
    ("2812003", "Femoral head", "femur head"),
    ("32764006", "Portal vein"),
    ("35819009", "Splenic vein"),
    ("81040000", "Pulmonary artery"),
    ("87878005", "Left ventricle", "heart ventricle left"),
    ("53085002", "Right ventricle", "heart ventricle right"),
    ("82471001", "Left atrium", "heart atrium left"),
    ("73829009", "Right atrium", "heart atrium right"),
)
TISSUES = _index_by_name(
    ("85756007", "Tissue"),
    ("39937001", "Skin"),
    ("21793004", "Connective tissue"),
    ("55603005", "Fat", "adipose tissue"),
    ("71616004", "Muscle"),
    ("59441001", "Lymph Node"),
    ("59820001", "Blood Vessel", "vessel"),
    ("51114001", "Artery", "arteries"),
    ("29092000", "Vein"),
)
LESIONS = _index_by_name(
    (
        "108369006",
        "Neoplasm",
        "tumour",
        "cancer",
        "whole tumour",
        "tumour core",
        "enhancing tumour",
        "non enhancing tumour",
        "glioma",
        "meningioma",
        "adenoma",
        "gtv",
        "gtvp",
        "gtvn",
        "gtv p",
        "gtv n",
        "gross tumour volume",
    ),
    ("372087000", "Neoplasm, Primary", "primary tumour"),
    ("14799000", "Neoplasm, Secondary", "metastasis", "metastases"),
    ("1187425009", "Carcinoma"),
    ("1187396000", "Sarcoma", "soft tissue sarcoma"),
    ("1163375002", "Glioblastoma"),
    ("1163043007", "Lymphoma"),
    ("52988006", "Lesion", "target lesion", "non target lesion"),
    ("4147007", "Mass", "masses"),
    ("27925004", "Nodule"),
)
OTHER_FINDINGS = _index_by_name(
    ("367643001", "Cyst"),
    (
        "79654002",
        "Edema",
        "oedema",
        "peritumoral edema",
        "peritumoral oedema",
        "peritumoural oedema",
    ),
    ("6574001", "Necrosis", "necrotic core"),
    ("50960005", "Hemorrhage", "haemorrhage"),
    ("35566002", "Hematoma", "haematoma"),
    ("44132006", "Abscess"),
    ("396339007", "Thrombus"),
    ("41699000", "Effusion"),
    ("60046008", "Pleural effusion"),
    ("112674009", "Fibrosis"),
    ("85659009", "Aneurysm"),
)

TISSUE = TISSUES["tissue"]
"""The category of tissues, and the type of anything that is not in these tables."""
