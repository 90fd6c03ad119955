from .design import Design as Design
from .exporting import delete as delete, export as export
from .from_model import create as create
from .from_pictures import create_from_pictures as create_from_pictures
from .from_texts import create_from_texts as create_from_texts
from .monitoring import status as status
from .scoring import score as score
from .serving import serve as serve
from .simulation import simulate as simulate
