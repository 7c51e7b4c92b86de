"""An outcome as Redis holds it: a header with its revision, and then its record, compressed.

Most of a small record is the names of its fields. So it is compressed with a preset dictionary of
those, which halves what compression alone would leave.
"""

from functools import cached_property

from zstandard import (
    DICT_TYPE_RAWCONTENT,
    ZstdCompressionDict,
    ZstdCompressor,
    ZstdDecompressor,
    ZstdError,
)

_HEADER = b'{"v":2,"revision":%d}'
_FORMAT_1, _RECORD = b'{"v":1,', b',"record":'  # It has the record as the header's last field.
_SMALL_BYTES = 4096  # For a larger record, the tighter level takes longer and saves little.

# Part of the stored format: to change one byte takes a new "v". The commonest text is last.
_DICTIONARY = (
    b'"parent":{"request_id":"","call":"","depth":1},"handover":{"paused_ms":0,"in_doubt":false,'
    b'"changes":0,"undoable":[]},"agent":{"name":"","version":"","turns":1,"memory_bytes":0,'
    b'"log":""},"thread":"","turn_came_at":,"traceparent":"00-","question":"","language":"python",'
    b'"line":1,"follows":[1],"lock":"","nested":true,"cached":"fresh","sensitive":false,'
    b'"status":"CANCELLED","status":"SKIPPED","status":"UNDONE","undo":{"tools":[],'
    b'"status":"FAILED","error":"","error_code":"step_failed","failed_step":1,'
    b'"history":[{"number":1,"queued_at":,"failure":"'
    b'[0,"WAITING",1,[0,"turn",null,null,0,[1,[0,"text",null,null,0,null],"tool":"finish"'
    b'{"v":1,"request_id":"","tenant":"default","type":"outcome","status":"SUCCESS","answer":,'
    b'"usage":{"model_calls":0,"prompt_tokens":0,"completion_tokens":0},"steps":{"1":{"tool":"",'
    b'"status":"SUCCESS","args":{"},"output":,"attempts":1,"planned_at":1,"started_at":1,'
    b'"ended_at":1,"needs":[1],"children":[],"queued_at":1},"2":{"tool":"}},"depth":1,'
    b'"superseded":[],"notes":[],"plan":"1. ","created_at":1,"ended_at":1,"revision":0,'
    b'"fingerprint":"","journal":[[0,"NOT_STARTED",1,"",0,null],[0,"NOT_STARTED",2,"",0,null],'
    b'[0,"RUNNING",1,"",1,null],[1,"SUCCESS",1,"",1,null],[1,"end",null,null,0,"SUCCESS"]]}'
)


class StoredOutcomes:
    """For one thread."""

    def __init__(self) -> None:
        self._dictionary = ZstdCompressionDict(_DICTIONARY, dict_type=DICT_TYPE_RAWCONTENT)

    @cached_property
    def _tight(self) -> ZstdCompressor:
        return ZstdCompressor(level=4, dict_data=self._dictionary)

    @cached_property
    def _fast(self) -> ZstdCompressor:
        return ZstdCompressor(level=1, dict_data=self._dictionary)

    @cached_property
    def _decompressor(self) -> ZstdDecompressor:
        return ZstdDecompressor(dict_data=self._dictionary)

    def value(self, record: bytes, revision: int) -> bytes:
        compressor = self._tight if len(record) <= _SMALL_BYTES else self._fast
        return _HEADER % revision + compressor.compress(record)

    def record(self, value: bytes) -> bytes:
        """A damaged value gives an unreadable record, so that the rest of a batch is read."""
        if value.startswith(_FORMAT_1):
            return value.partition(_RECORD)[2][:-1]
        try:
            return self._decompressor.decompress(value.partition(b"}")[2])
        except ZstdError:
            return b"damaged"
