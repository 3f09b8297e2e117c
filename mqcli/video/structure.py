"""Checking the element sizes in a container's headers against the size of its file.

FFmpeg reports a file that ends inside an element only in its log, which is global to the process.
"""

from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from mqcli.video.container import AVI_FORMAT, MATROSKA_FORMAT, MP4_FORMAT

_MAX_HEADER_BYTES = 27 + 255  # of an Ogg page
_MAX_PADDING_BYTES = 1024  # between the last packet and the end of the media data
_MAX_FLAT_SCAN_BYTES = 2**23
_EBML_SEGMENT_ID, _EBML_CLUSTER_ID = 0x18538067, 0x1F43B675
_EBML_IDS = {
    _EBML_SEGMENT_ID,
    _EBML_CLUSTER_ID,
    # The file header, SeekHead, Info, Tracks, Cues, Attachments, Chapters and Tags.
    *(0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B),
    *(0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),
    # Void, CRC-32, and a Cluster's Timestamp, Position, PrevSize, SimpleBlock and BlockGroup.
    *(0xEC, 0xBF, 0xE7, 0xA7, 0xAB, 0xA3, 0xA0),
}
_FLAT_FORMATS = {"flv", "mpeg", "mpegts", "ogg"}
_FLV_TAG_TYPES = {8, 9, 18}  # audio, video and script data
_MPEG_TS_SYNC_BYTE = 0x47
_ASF_GUID_SUFFIX = bytes.fromhex("26b2758e66cf11a6d900aa0062ce6c")  # of its header and its data
_MP4_BOX_TYPES = b"ftyp styp moov mdat moof mfra sidx emsg prft meta free skip wide uuid".split()


class Completeness(Enum):
    """What the structure of a file proves about its end."""

    COMPLETE = auto()
    TRUNCATED = auto()
    UNKNOWN = auto()


class _Element(NamedTuple):
    header_bytes: int
    body_bytes: int | None  # None: written to a pipe or never finalised; its children follow
    has_children: bool = False  # to be checked too
    is_media: bool = False  # it holds packets
    is_fragment: bool = False  # an MP4 movie fragment; their count is not stored


def check_completeness(path: Path, format_name: str, last_packet: range) -> Completeness:
    """Read the element headers of `path`, which FFmpeg demuxes as `format_name`.

    Args:
        last_packet: The byte offsets of the furthest packet read so far. A file is COMPLETE only
            if that ends its media data. A flat sequence of packets is checked from there on.
    """
    offset, file_bytes, result = 0, path.stat().st_size, Completeness.COMPLETE
    if format_name in _FLAT_FORMATS:
        is_near_end = last_packet and file_bytes - last_packet.start < _MAX_FLAT_SCAN_BYTES
        offset, result = last_packet.start if is_near_end else file_bytes, Completeness.UNKNOWN
    if not (parse_header := _HEADER_PARSERS.get(format_name)):
        return Completeness.UNKNOWN
    with path.open("rb") as file:
        while offset < file_bytes:
            file.seek(offset)
            header = file.read(_MAX_HEADER_BYTES).ljust(_MAX_HEADER_BYTES, b"\x01")
            if not (element := parse_header(header)):
                return Completeness.UNKNOWN  # corrupt data, or a vendor's trailer
            offset += element.header_bytes
            end_offset = offset + (element.body_bytes or 0)
            # A fragment is followed by its media data, which has a header of 8 bytes.
            if end_offset + 8 * element.is_fragment > file_bytes:
                return Completeness.TRUNCATED
            is_unread = element.is_media and end_offset > last_packet.stop + _MAX_PADDING_BYTES
            if element.body_bytes is None or element.is_fragment or is_unread:
                result = Completeness.UNKNOWN
            if not element.has_children:
                offset = end_offset
    return result


def _parse_ebml_header(header: bytes) -> _Element | None:
    # The leading zero bits of an ID or a size give its length.
    id_length = 9 - header[0].bit_length()
    size_length = 9 - header[id_length].bit_length()
    element_id, header_bytes = int.from_bytes(header[:id_length]), id_length + size_length
    if element_id not in _EBML_IDS or not header[id_length]:
        return None
    unknown_size = 2 ** (7 * size_length) - 1
    size = int.from_bytes(header[id_length:header_bytes]) & unknown_size
    return _Element(
        header_bytes,
        None if size == unknown_size else size,
        has_children=element_id == _EBML_SEGMENT_ID,
        is_media=element_id == _EBML_CLUSTER_ID,
    )


def _parse_mp4_header(header: bytes) -> _Element | None:
    header_bytes, size, box_type = 8, int.from_bytes(header[:4]), header[4:8]
    if size == 1:
        header_bytes, size = 16, int.from_bytes(header[8:16])
    if box_type not in _MP4_BOX_TYPES or size < header_bytes:
        return None
    return _Element(
        header_bytes,
        size - header_bytes,
        is_media=box_type == b"mdat",
        is_fragment=box_type == b"moof",
    )


def _parse_riff_header(header: bytes) -> _Element | None:
    chunk_id, size = header[:4], int.from_bytes(header[4:8], "little")
    if chunk_id in (b"RIFF", b"LIST"):
        is_unknown_size = size < 4 or size == 2**32 - 1
        return _Element(
            12,
            None if is_unknown_size else size - 4,
            has_children=chunk_id == b"RIFF",
            is_media=header[8:12] == b"movi",
        )
    is_stream_chunk = chunk_id[:2].isdigit() or chunk_id.startswith(b"ix")
    if is_stream_chunk or chunk_id in (b"JUNK", b"idx1"):
        return _Element(8, size + size % 2)
    return None


def _parse_flv_header(header: bytes) -> _Element | None:
    # The 4 bytes after the data repeat the size of the tag.
    return _Element(11, int.from_bytes(header[1:4]) + 4) if header[0] in _FLV_TAG_TYPES else None


def _parse_mpeg_ps_header(header: bytes) -> _Element | None:
    if not header.startswith(b"\0\0\1") or header[3] < 0xBA:
        return None
    if header[3] == 0xBA:  # a pack header
        is_mpeg2 = header[4] >> 6 == 1
        return _Element(14, header[13] & 7) if is_mpeg2 else _Element(12, 0)
    return _Element(6, int.from_bytes(header[4:6]))


def _parse_mpeg_ts_header(header: bytes) -> _Element | None:
    prefix_bytes = 0 if header[0] == _MPEG_TS_SYNC_BYTE else 4  # M2TS adds a timestamp
    return _Element(prefix_bytes, 188) if header[prefix_bytes] == _MPEG_TS_SYNC_BYTE else None


def _parse_ogg_header(header: bytes) -> _Element | None:
    header_bytes = 27 + header[26]  # it ends with the sizes of the page's segments
    return _Element(header_bytes, sum(header[27:header_bytes])) if header[:4] == b"OggS" else None


def _parse_asf_header(header: bytes) -> _Element | None:
    size = int.from_bytes(header[16:24], "little")
    if header[1:16] != _ASF_GUID_SUFFIX or size < 24:
        return None
    return _Element(24, size - 24, is_media=header[0] == 0x36)


_HEADER_PARSERS: dict[str, Callable[[bytes], _Element | None]] = {
    MATROSKA_FORMAT: _parse_ebml_header,
    MP4_FORMAT: _parse_mp4_header,
    AVI_FORMAT: _parse_riff_header,
    "flv": _parse_flv_header,
    "mpeg": _parse_mpeg_ps_header,
    "mpegts": _parse_mpeg_ts_header,
    "ogg": _parse_ogg_header,
    "asf": _parse_asf_header,
}
