"""Small networks, cards and generated data sets, for tests that train or run real torch code."""

import numpy as np
from PIL import Image

from delineo_engine.io.images.synthetic_slide import generate_tissue
from delineo_engine.models.card import Card
from phantoms import make_geometry, write_nifti

NETWORKS = {
    "student": {"encoder": "mobilenetv4_conv_small_035", "decoder_widths": [16, 16, 8, 8]},
    "tfss": {
        "architecture": "tfss",
        "encoder": "test_vit",
        "encoder_layers": 1,
        "patch_px": 8,
        "detail_width": 8,
    },
    "tfss-linear": {
        "architecture": "tfss",
        "encoder": "test_vit",
        "encoder_layers": 1,
        "patch_px": 8,
        "decoder": "linear",
        "detail_width": 0,
    },
    "wmt": {"architecture": "wmt", "widths": [8, 8], "heads": 2},
    "ostransnet": {"architecture": "ostransnet", "widths": [8, 8, 8, 8], "layers": 1, "heads": 2},
    "pspnet": {"architecture": "pspnet", "encoder": "test_resnet", "width": 8},
    "unet": {"architecture": "unet", "widths": [8, 8]},
    "segnet": {"architecture": "segnet", "widths": [8, 8]},
    "multiresunet": {"architecture": "multiresunet", "widths": [8, 12], "activation": "elu"},
    "refinenet": {"architecture": "refinenet", "encoder": "test_resnet", "width": 8},
}
NUCLEI_TASK = {"kind": "nuclei", "modality": "H&E", "mpp": 0.5}
LESION_TASK = {
    "kind": "lesion",
    "modality": "MR",
    "pixel_mm": 2,
    "slice_mm": 4,
    "context_slices": 1,
}
REGION_TASK = {**LESION_TASK, "needs_region": True, "region_px": 32}
GLEASON_TASK = {
    "kind": "classes",
    "modality": "H&E",
    "short_side_px": 48,
    "gleason": True,
    "classes": {"Benign": [0, 1, 6], "3": [3], "4": [4], "5": [5]},
}


def make_card_table(network="unet", task=LESION_TASK, **changes):
    words = dict.fromkeys(("title", "description", "licence"), "For tests")
    table = {"name": "tiny", "class_name": "Tumour", "training_data": ["Generated"], **words}
    return table | {"task": task, "network": NETWORKS[network]} | changes


def make_tiny_card(network="unet", task=LESION_TASK, **changes):
    window = {} if network == "student" else {"window_px": 32}
    return Card.model_validate(make_card_table(network, task, **window | changes))


def write_tiny_model(directory, network="unet", task=LESION_TASK, **changes):
    """With random weights."""
    import torch

    from delineo_engine.models.networks.build import build_network
    from delineo_engine.models.registry import Model
    from delineo_training.export import save_model

    card = make_tiny_card(network, task, **changes)
    directory.mkdir(parents=True)
    torch.manual_seed(0)
    save_model(build_network(card, pretrained=False), card, directory)
    return Model(directory, card)


def make_recipe_table(network="unet", task=LESION_TASK, data=None, **sections):
    schedule = {"steps": 4, "batch_size": 4, "crop_px": 32, "learning_rate": 0.02}
    schedule |= {"pretrained": False, **sections.pop("schedule", {})}
    return {
        "card": make_card_table(network, task),
        "data": [data or {}],
        "schedule": schedule,
    } | sections


def make_lesion_scan(seed):
    """A noisy body in air, and the mask of a bright ball inside it."""
    rng = np.random.default_rng(seed)
    z, y, x = np.ogrid[:8, :32, :32]
    cy, cx = rng.uniform(13, 19, 2)
    mask = (2 * z - 7) ** 2 + (y - cy) ** 2 + (x - cx) ** 2 < rng.uniform(5.5, 7) ** 2
    body = (y - 16) ** 2 + (x - 16) ** 2 < 15**2
    return (body * (100 + 120 * mask + rng.normal(0, 5, mask.shape))).astype(np.int16), mask


def make_scan_grid(slice_count=8):
    return make_geometry(slice_count, spacing_xyz=(2, 2, 4))


def write_scans(directory, splits=("train",) * 4 + ("val", "test", "test")):
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    for seed in range(len(splits)):
        for name, voxels in zip(("images", "labels"), make_lesion_scan(seed), strict=True):
            write_nifti(
                directory / name / f"s{seed}.nii.gz", voxels.astype(np.int16), make_scan_grid()
            )
    rows = [f"s{seed},{split}" for seed, split in enumerate(splits)]
    (directory / "index.csv").write_text("\n".join(["id,split", *rows]))
    return directory


def write_tissue(directory, splits=("train", "train", "val", "test", "test")):
    for name in ("images", "instances"):
        (directory / name).mkdir(parents=True)
    for seed in range(len(splits)):
        rgb, nuclei = (each[96:224, 96:224] for each in generate_tissue((320, 320), seed))
        Image.fromarray(rgb).save(directory / "images" / f"t{seed}.png")
        Image.fromarray(nuclei.astype(np.uint16)).save(directory / "instances" / f"t{seed}.png")
    rows = [f"t{seed},{split},0.5" for seed, split in enumerate(splits)]
    (directory / "index.csv").write_text("\n".join(["id,split,mpp", *rows]))
    return directory


def write_gleason(directory, core_count=5):
    """Stripes of benign, 3, 4 and 5. Rater 2 draws them off by 4, and rater 3 does two cores."""
    colours = np.uint8([[230, 180, 200], [200, 90, 160], [120, 60, 170], [60, 20, 80]])
    truths = {}
    for core in range(core_count):
        name = f"slide{core:03}_core001"
        stripes = np.roll(np.arange(64) // 16, 8 * core)[None].repeat(48, 0)
        truths[name] = stripes
        values = np.uint8([1, 3, 4, 5])[stripes]
        files = {
            f"Train Imgs/{name}.jpg": colours[stripes],
            f"Maps1_T/{name}_classimg_nonconvex.png": values,
            f"Maps2_T/{name}_classimg_nonconvex.png": np.roll(values, 4, 1),
            "Maps2_T/slide099_core001_classimg_nonconvex.png": values,
            f"Maps4_T/{name}_classimg_nonconvex.png": np.where(values == 1, 6, values),
        }
        if core < 2:
            files[f"Maps3_T/{name}_classimg_nonconvex.png"] = values
        for path, pixels in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(directory / path)
    return truths
