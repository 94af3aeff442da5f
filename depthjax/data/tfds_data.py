"""Any prepared tensorflow-datasets data set that has an image and a depth feature."""

from etils import epath
from ml_collections import ConfigDict

from depthjax.data.frames import Dataset, Listing

HOW_TO_GET = "Set data.root to the folder that holds its dataset_info.json, as in ~/tensorflow_datasets/NAME/1.0.0."


def _find(root: epath.Path, split: str, data: ConfigDict) -> Listing:
    from depthjax.data.tfds_records import list_frames  # TFDS takes a second to import.

    return list_frames(root, split, data)


TFDS = Dataset(_find, how_to_get=HOW_TO_GET, reads_config=True)
