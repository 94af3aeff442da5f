"""The scores that the papers report. They are the papers', and have not been reproduced here."""

from ml_collections import ConfigDict

from depthjax.config.loading import flatten, load_config
from depthjax.config.rules import resolve
from depthjax.evaluation.metrics import Scores

_TRAP_NYU = "delta1 delta2 delta3 abs_rel sq_rel rmse rmse_log log10"
_TRAP_KITTI = "delta1 delta2 delta3 abs_rel sq_rel rmse rmse_log"
_TRAP_SUN = "delta1 delta2 delta3 abs_rel rmse log10"
_ROWS: dict[tuple[str, str], tuple[str, *tuple[float, ...]]] = {
    ("trap_s", "nyu"): (_TRAP_NYU, 0.910, 0.984, 0.996, 0.100, 0.054, 0.356, 0.128, 0.043),
    ("trap_m", "nyu"): (_TRAP_NYU, 0.925, 0.988, 0.997, 0.092, 0.047, 0.332, 0.119, 0.040),
    ("trap_l", "nyu"): (_TRAP_NYU, 0.927, 0.991, 0.998, 0.090, 0.044, 0.329, 0.117, 0.039),
    ("trap_s", "kitti_garg"): (_TRAP_KITTI, 0.967, 0.996, 0.999, 0.055, 0.177, 2.278, 0.085),
    ("trap_m", "kitti_garg"): (_TRAP_KITTI, 0.976, 0.998, 0.999, 0.054, 0.149, 1.990, 0.078),
    ("trap_l", "kitti_garg"): (_TRAP_KITTI, 0.980, 0.998, 0.999, 0.050, 0.128, 1.869, 0.074),
    ("trap_s", "sunrgbd"): (_TRAP_SUN, 0.796, 0.958, 0.988, 0.150, 0.436, 0.064),
    ("trap_m", "sunrgbd"): (_TRAP_SUN, 0.802, 0.962, 0.989, 0.146, 0.424, 0.063),
    ("trap_l", "sunrgbd"): (_TRAP_SUN, 0.806, 0.964, 0.991, 0.141, 0.414, 0.061),
    ("dwin_large", "nyu"): ("abs_rel rmse log10 delta1", 0.081, 0.280, 0.034, 0.951),
    # Table II heads its RMSE log column "log10".
    ("dwin_large", "kitti_garg"): ("abs_rel rmse rmse_log delta1", 0.047, 1.959, 0.073, 0.980),
}
DWIN_CAVEAT = (
    "The DwinFormer paper's ablations show that its row is Large's. It does not give the crop or flip setting."
)


# These say where the weights came from and how they were trained. Any other option makes another network.
_SAME_NETWORK = (
    "name",
    "pretrained",
    "start_from",
    "max_depth",
    "start_depth",
    "earlier_max_depths",
    "drop_path",
    "batch_norm_momentum",
)


# The keys of a recipe, apart from the data and the model's architecture, that change what training gives.
_RECIPE_KEYS = ("num_steps", "batch_size", "model.pretrained", "model.drop_path", "optimizer.", "loss.", "augment.")
_TRAINING_DATA_KEYS = ("data.name", "data.size", "data.longest_side", "data.crop")


def _list_departures(training_config: ConfigDict, protocol: str) -> list[str]:
    dataset = "kitti" if protocol == "kitti_garg" else "nyu"
    expected, actual = (
        flatten(resolve(load_config(f"{training_config.model.name}_{dataset}"))),
        flatten(training_config),
    )
    keys = [key for key in expected if key.startswith((*_RECIPE_KEYS, *_TRAINING_DATA_KEYS))]
    return [f"{key} is {actual[key]!r}, not {expected[key]!r}" for key in keys if actual[key] != expected[key]]


def paper_row(config: ConfigDict, protocol: str, training_config: ConfigDict | None = None) -> tuple[Scores, list[str]]:
    """The published scores of this very network on this data set, if there are any, and what to say of them."""
    name = config.model.name
    changed = any(value not in (None, "") for key, value in flatten(config.model).items() if key not in _SAME_NETWORK)
    if changed or config.data.name == "folder" or (name, protocol) not in _ROWS:
        return {}, []
    columns, *values = _ROWS[name, protocol]
    caveats = [DWIN_CAVEAT] if name.startswith("dwin") else []
    if departures := _list_departures(training_config or config, protocol):
        caveats.append(f"The paper's row is not comparable, as training departed from it: {'; '.join(departures)}.")
    return dict(zip(columns.split(), values, strict=True)), caveats
