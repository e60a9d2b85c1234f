"""The methods of a StreamingContext that make streams of files."""

from collections.abc import Sequence
from typing import Any, Literal

from streamflow.core.arguments import Duration
from streamflow.core.lines import MAX_LINE_BYTES
from streamflow.core.places import Options
from streamflow.dstream import SourceStream
from streamflow.inputs.base import Base
from streamflow.operators.reading import PathName


class FileInputs(Base):
    """A directory may be a URL, such as `s3://bucket/logs`; `storageOptions` then go to fsspec."""

    def textFileStream(
        self,
        directory: PathName,
        pattern: str = "*",
        newFilesOnly: bool = False,
        maxFilesPerBatch: int | None = None,
        encoding: str = "utf-8",
        *,
        maxLineBytes: int = MAX_LINE_BYTES,
        settleTime: Duration = 3.0,
        maxRate: float | None = None,
        storageOptions: Options = None,
    ) -> SourceStream[str]:
        """Lines from the files in `directory`, oldest file first.

        A last line without a line end is read once its file has not changed for `settleTime`.
        """
        from streamflow.inputs import file_parts

        lines = file_parts.lines(encoding, maxLineBytes)
        reading = file_parts.reading(lines, settleTime, newFilesOnly)
        source = file_parts.directory(directory, storageOptions, pattern, reading, maxFilesPerBatch)
        return self._source(SourceStream, "textFileStream", source, maxRate)

    def fileStream(
        self,
        directory: PathName,
        format: Literal["json", "csv", "parquet"],  # noqa: A002
        pattern: str = "*",
        newFilesOnly: bool = False,
        maxFilesPerBatch: int | None = None,
        encoding: str = "utf-8",
        *,
        delimiter: str | None = None,
        skipLines: int = 0,
        columns: Sequence[str] | None = None,
        maxLineBytes: int = MAX_LINE_BYTES,
        settleTime: Duration = 3.0,
        maxRate: float | None = None,
        storageOptions: Options = None,
    ) -> SourceStream[Any]:
        """Like `textFileStream`, with the value of each line of JSON, or a dict for each row.

        CSV has `skipLines` above its header, or with `columns` above its first row.
        """
        from streamflow.inputs import file_parts

        dialect = file_parts.dialect(delimiter, skipLines, columns)
        rows = file_parts.rows(format, encoding, maxLineBytes, dialect)
        reading = file_parts.reading(rows, settleTime, newFilesOnly, format == "parquet")
        source = file_parts.directory(directory, storageOptions, pattern, reading, maxFilesPerBatch)
        return self._source(SourceStream, "fileStream", source, maxRate)

    def binaryRecordsStream(
        self,
        directory: PathName,
        recordLength: int,
        *,
        pattern: str = "*",
        newFilesOnly: bool = False,
        maxFilesPerBatch: int | None = None,
        settleTime: Duration = 3.0,
        maxRate: float | None = None,
        storageOptions: Options = None,
    ) -> SourceStream[bytes]:
        """Records of `recordLength` bytes from the files in `directory`, oldest file first.

        A file that ends inside a record, and has not changed for `settleTime`, is an error.
        """
        from streamflow.inputs import file_parts

        records = file_parts.fixed_records(recordLength)
        reading = file_parts.reading(records, settleTime, newFilesOnly)
        source = file_parts.directory(directory, storageOptions, pattern, reading, maxFilesPerBatch)
        return self._source(SourceStream, "binaryRecordsStream", source, maxRate)

    def tailStream(
        self,
        glob: PathName,
        *,
        newLinesOnly: bool = False,
        encoding: str = "utf-8",
        maxLineBytes: int = MAX_LINE_BYTES,
        settleTime: Duration = 3.0,
        maxRate: float | None = None,
    ) -> SourceStream[str]:
        """The lines of the logs that match `glob`, through rotation and truncation."""
        from streamflow.inputs import file_parts

        lines = file_parts.lines(encoding, maxLineBytes)
        source = file_parts.logs(glob, file_parts.reading(lines, settleTime, newLinesOnly))
        return self._source(SourceStream, "tailStream", source, maxRate)
