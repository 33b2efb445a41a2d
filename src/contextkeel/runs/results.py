"""What a tool returned, as journal entries: text for the model, with images and files apart from it."""

from contextkeel.formats.files import EncodedFile, without_files
from contextkeel.jsonio import Json, as_text
from contextkeel.runs.progress import RunCall


def result_entries(call: RunCall, value: object, *, failed: bool = False) -> list[Json]:
    files: list[EncodedFile] = []
    try:
        plain = without_files(value, files)
        text = str.__str__(plain) if isinstance(plain, str) else as_text(plain)
    except (TypeError, ValueError, RecursionError):  # the effect has happened, so any text beats an error
        text, files = str(value), []
    result = {"kind": "result", "position": call.position, "text": text, "failed": failed}
    return [{"kind": "attachments", "position": call.position, "attachments": files}, result] if files else [result]
