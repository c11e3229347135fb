"""The features, by family, each with the words that a page shows for it. Imports nothing."""

SHAPES = {
    "area_um2": "Nuclear area (µm²)",
    "perimeter_um": "Nuclear perimeter (µm)",
    "long_axis_um": "Nuclear long axis (µm)",
    "short_axis_um": "Nuclear short axis (µm)",
    "eccentricity": "Nuclear eccentricity",
    "circularity": "Nuclear circularity",
    "solidity": "Nuclear solidity",
}
VISUAL = {
    f"nucleus_{shape}_{summary}": f"{words}, {spelt}"
    for shape, words in SHAPES.items()
    for summary, spelt in (("mean", "mean"), ("sd", "SD"))
} | {
    "nucleus_haematoxylin_mean": "Nuclear haematoxylin (hyperchromasia), mean",
    "nucleus_haematoxylin_sd": "Nuclear haematoxylin, SD between nuclei",
    "nucleus_eosin_mean": "Nuclear eosin, mean",
    "chromatin_clumping": "Chromatin clumping",
    "nucleus_contrast": "Nuclear haematoxylin above the background's",
    "nuclei_per_mm2": "Cellularity (nuclei per mm²)",
    "nuclear_area_share": "Share of tissue that is nuclei",
    "neighbour_distance_um_mean": "Distance to the nearest nucleus (µm), mean",
    "neighbour_distance_um_sd": "Distance to the nearest nucleus (µm), SD",
    "clustered_share": "Share of nuclei in clusters",
}

INTENSITY_CHANNELS = ("red", "green", "blue", "grey", "haematoxylin", "eosin")
INTENSITY = {
    "mean": "mean",
    "sd": "SD",
    "skewness": "skewness",
    "kurtosis": "kurtosis",
    "p10": "10th percentile",
    "median": "median",
    "p90": "90th percentile",
    "entropy": "entropy",
    "uniformity": "uniformity",
}
TEXTURE_CHANNELS = ("grey", "haematoxylin", "eosin")
DISTANCES_UM = (1, 2, 4)
TEXTURE = (
    *("energy", "contrast", "correlation", "variance", "homogeneity", "sum_mean", "sum_variance", "sum_entropy"),
    *("entropy", "difference_variance", "difference_entropy", "information_1", "information_2"),
)
SUB_VISUAL = {
    f"{channel}_{name}": f"{channel.capitalize()} level, {words}"
    for channel in INTENSITY_CHANNELS
    for name, words in INTENSITY.items()
} | {
    f"{channel}_texture_{name}_{distance}um": f"{channel.capitalize()} texture at {distance} µm, "
    + name.replace("_", " ")
    for channel in TEXTURE_CHANNELS
    for distance in DISTANCES_UM
    for name in TEXTURE
}

KI67 = "ki67_percent"
IMAGE_FEATURES = VISUAL | SUB_VISUAL
WORDS = IMAGE_FEATURES | {KI67: "Ki-67 (%)"}
FAMILY_WORDS = {"visual": "Visual", "sub_visual": "Sub-visual", "ki67": "Ki-67", "covariates": "Covariates"}
