from ._errors import Cancelled as Cancelled
from ._errors import DelineoError as DelineoError
from ._image import Image as Image
from ._image import open as open
from ._image import open_all as open_all
from ._image import slide_from_array as slide_from_array
from ._image import volume_from_array as volume_from_array
from ._loading import combine as combine
from ._loading import load as load
from ._loading import outlines_from_array as outlines_from_array
from ._loading import outlines_from_project as outlines_from_project
from ._loading import outlines_from_shapes as outlines_from_shapes
from ._measuring import Measurements as Measurements
from ._measuring import measure as measure
from ._merging import Consensus as Consensus
from ._merging import merge as merge
from ._outlines import Outlines as Outlines
from ._segmenting import models as models
from ._segmenting import refine as refine
from ._segmenting import segment as segment

__version__: str
