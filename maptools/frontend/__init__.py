"""The import stage: an ONNX file becomes an OriginGraph and its params."""

from maptools.core.model_file import external_data_files, model_digest
from maptools.frontend.importer import Imported, import_model

__all__ = ["Imported", "external_data_files", "import_model", "model_digest"]
