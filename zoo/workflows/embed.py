"""`zoo embed`: each tile's features, for `zoo explore` or a model of your own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.join import RESERVED
from zoo.files import PathLike, output_folder
from zoo.inference.inputs import open_sources
from zoo.inference.loading import as_predictor
from zoo.inference.predictor import Predictor
from zoo.inference.slides import embed_slide
from zoo.inference.stream import stream
from zoo.predictions.embeddings import EMBEDDING_FILES, Part, write_embeddings
from zoo.progress import say
from zoo.workflows.predict import Inputs, input_paths
from zoo.workflows.predict_slides import slide_table


def embed(
    model: PathLike | Predictor,
    inputs: Inputs,
    out: PathLike,
    *,
    table: PathLike | None = None,
    mpp: float | None = None,
    **loading: Any,
) -> Path:
    """Write the features of slides, images, folders, shards or stores, with their ids and labels, in flat memory."""
    loaded = as_predictor(model, **loading)
    loaded.refuse_int8("features")
    slides, others = slide_table(input_paths(inputs), table, mpp, tile=loaded.tile)
    sources = open_sources(loaded, input_paths(others), table)

    def everything() -> Iterator[Part]:
        for source in sources:
            for chunk in stream(loaded, source.tiles, description="Embedding"):
                yield chunk.outputs.features, chunk.pixels
            yield source.frame[[column for column in source.frame if column == "name" or column not in RESERVED]]
        for record in slides.to_dict("records"):
            row = {str(column): value for column, value in record.items() if pd.notna(value)}
            ids = {column: row[column] for column in ("patient", "site") if column in row}
            options = {"name": row["slide"], "mpp": row.get("mpp"), "annotations": row.get("annotations")}
            for part in embed_slide(loaded, row["path"], **options):
                yield part.assign(**ids) if isinstance(part, pd.DataFrame) else part

    synthetic = loaded.marks.synthetic or any(source.synthetic for source in sources)
    with output_folder(out, "embed", EMBEDDING_FILES) as folder:
        count = write_embeddings(folder, everything(), checksum=loaded.checksum, synthetic=synthetic)
    say(f"Embedded {count:,} tiles.")
    return folder
