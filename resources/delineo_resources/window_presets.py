"""CT windows as width and level, in the order of the digit keys."""

WINDOW_PRESETS = {
    "Soft tissue": (400.0, 40.0),
    "Liver": (150.0, 90.0),
    "Lung": (1500.0, -600.0),
    "Bone": (1000.0, 400.0),
    "Brain": (80.0, 40.0),
}
