"""HTML pages that need no other file."""

import base64
import html
import json
import zlib
from importlib.resources.abc import Traversable
from string import Template
from typing import Any

import numpy as np

_UNPACK = """async function unpack(text, Type) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Type(await new Response(stream).arrayBuffer());
}"""


def packed(values: np.ndarray, dtype: str) -> str:
    """An array as text, for the script's `unpack`."""
    return base64.b64encode(zlib.compress(values.astype(dtype).tobytes(), 3)).decode()


def filled_page(template: Traversable, title: str, data: Any, **markup: str) -> str:
    """Fills in $title as text, $data as JSON, $unpack, and any further markup as it is."""
    return Template(template.read_text("utf-8")).substitute(
        title=html.escape(title),
        data=json.dumps(data).replace("<", "\\u003c"),  # So that no text can end the script.
        unpack=_UNPACK,
        **markup,
    )
