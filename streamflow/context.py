"""Context: where RDDs are computed."""

import builtins
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NoReturn, Self, overload

from streamflow.compute.hashing import portable_hash
from streamflow.compute.partitioners import Elastic, Partitioner, Partitioning
from streamflow.compute.plan import Plan, data
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.task import Pipe
from streamflow.conf import Conf
from streamflow.core import arguments, launch, secrets
from streamflow.core.blame import Site, user_function, users_frame
from streamflow.core.blocks import Partition, RecordBlock, split_evenly
from streamflow.core.cargo import treat_as_script
from streamflow.core.storage import Storage
from streamflow.executors import MOST_WORKERS, executor_for
from streamflow.operators import partitions, reading
from streamflow.operators.reading import PathName
from streamflow.rdd import RDD
from streamflow.rdd.base import plan_of
from streamflow.variables import Accumulator, AccumulatorParam, Broadcast

MAX_PARTITIONS = 100_000

_PARALLELISM = "spark.default.parallelism"
_ENV = "spark.executorEnv."
_LOG_LEVELS = logging.getLevelNamesMapping() | {"ALL": 1, "TRACE": 1, "OFF": logging.CRITICAL + 1}


class Context:
    """The counterpart of `SparkContext`. A process may have any number of them.

    `"local"`, the default, computes in this process, `"local[N]"` in N others, and `"ray"` or
    `"ray://host:port"` in Ray actors: `workers` of them, or by default one for each CPU. In each
    process, windows and persisted RDDs may take `memoryBudget` bytes; the rest goes where its level
    says.
    """

    _latest: ClassVar[Context | None] = None

    def __init__(
        self,
        master: str | None = None,
        appName: str | None = None,
        conf: Conf | None = None,
        *,
        workers: int | None = None,
        memoryBudget: int = 256 * 1024 * 1024,
    ) -> None:
        arguments.instance("conf", conf := conf or Conf(), Conf)
        if launch.master or master is None:
            master = launch.master or conf.get("spark.master") or "local"
        arguments.instance("master", master, str, "; pass 'local', and a Conf as conf=")
        if workers is not None:
            arguments.integer("workers", workers, most=MOST_WORKERS)
        settings = conf.getAll()
        secrets.remember(dict(settings))
        environment = {k.removeprefix(_ENV): v for k, v in settings if k.startswith(_ENV)}
        executor = executor_for(master, workers, environment)
        if executor.is_remote and (caller := users_frame()).f_code.co_name == "<module>":
            # Imported by a worker, it would make another context, and variables of that one.
            treat_as_script(caller.f_globals.get("__name__", ""))
        self.master = master
        self.appName = appName or conf.get("spark.app.name")
        self._conf = Conf().setAll(settings).setMaster(master)
        if self.appName:
            self._conf.setAppName(self.appName)
        self._fixes_parallelism = conf.contains(_PARALLELISM)
        parallelism = None
        if (count := conf.get(_PARALLELISM)) is not None:
            if not count.isdecimal():
                raise ValueError(f"{_PARALLELISM} must be a whole number, not {count!r}")
            parallelism = arguments.integer("the parallelism", int(count), most=MAX_PARTITIONS)
        storage = Storage(arguments.integer("memoryBudget", memoryBudget, least=0))
        self._scheduler = Scheduler(executor, storage, parallelism)
        Context._latest = self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Context, with its RDDs and streams, can be used only on the driver")

    @classmethod
    def getOrCreate(cls, conf: Conf | None = None) -> Context:
        """The context that was made last, unless it has been stopped; or else a new one."""
        return Context._latest or cls(conf=conf)

    def stop(self) -> None:
        """End the workers, and withdraw from `getOrCreate`. Its RDDs can still be computed."""
        self._scheduler.executor.stop()
        if Context._latest is self:
            Context._latest = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def getConf(self) -> Conf:
        return Conf().setAll(self._conf.getAll())

    def setLogLevel(self, logLevel: str) -> None:
        """Set the level of the `streamflow` logger, by one of Spark's names such as "WARN"."""
        if (level := _LOG_LEVELS.get(str(logLevel).upper())) is None:
            raise ValueError(f"logLevel must be one of {', '.join(_LOG_LEVELS)}, not {logLevel!r}")
        logging.getLogger("streamflow").setLevel(level)

    def setCheckpointDir(self, dirName: PathName) -> None:
        """Where the temporary files go, of all that is kept on disk or spills to it."""
        directory = reading.local_path(dirName).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        self._scheduler.storage.spill.directory = str(directory)

    def getCheckpointDir(self) -> str | None:
        return self._scheduler.storage.spill.directory

    @property
    def defaultParallelism(self) -> int:
        return self._scheduler.parallelism()

    @property
    def defaultMinPartitions(self) -> int:
        return min(self.defaultParallelism, 2)

    # RDDs

    def parallelize[T](self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        """The items of `c`, as they are now."""
        count = self._partition_count(numSlices, "numSlices")
        return RDD(self, data("parallelize", _sliced(c, count), keep=True))

    def range(
        self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None
    ) -> RDD[int]:
        bounds = (0, start) if end is None else (start, end)
        return self.parallelize(builtins.range(*bounds, step), numSlices)

    def emptyRDD(self) -> RDD[Any]:
        """No records, and no partitions."""
        return RDD(self, data("emptyRDD", []))

    def union[T](self, rdds: Iterable[RDD[T]]) -> RDD[T]:
        plans = [plan_of(rdd, "each of rdds") for rdd in rdds]
        return RDD(self, partitions.union(Site.of_caller("union"))(*plans))

    # From files. Each is listed now, and read by every action.

    @overload
    def textFile(
        self,
        name: PathName,
        minPartitions: int | None = None,
        use_unicode: Literal[True] = True,
        *,
        encoding: str = "utf-8",
    ) -> RDD[str]: ...
    @overload
    def textFile(
        self, name: PathName, minPartitions: int | None = None, *, use_unicode: Literal[False]
    ) -> RDD[bytes]: ...
    def textFile(
        self,
        name: PathName,
        minPartitions: int | None = None,
        use_unicode: bool = True,
        *,
        encoding: str = "utf-8",
    ) -> RDD[Any]:
        """The lines of a file, of a directory's files or of a glob's. Reads `.gz` and `.bz2`."""
        decoding = arguments.encoding(encoding) if use_unicode else None
        site, least = Site.of_caller("textFile"), self._file_partitions(minPartitions)
        return RDD(self, reading.text_lines(site, name, least, decoding))

    def wholeTextFiles(
        self,
        path: PathName,
        minPartitions: int | None = None,
        use_unicode: bool = True,
        *,
        encoding: str = "utf-8",
    ) -> RDD[tuple[str, str]]:
        """`("file:/its/path", its text)` for each file."""
        decoding = arguments.encoding(encoding) if use_unicode else None
        site, count = Site.of_caller("wholeTextFiles"), self._file_partitions(minPartitions)
        return RDD(self, reading.whole_files(site, path, count, decoding))

    def binaryFiles(
        self, path: PathName, minPartitions: int | None = None
    ) -> RDD[tuple[str, bytes]]:
        site, count = Site.of_caller("binaryFiles"), self._file_partitions(minPartitions)
        return RDD(self, reading.whole_files(site, path, count, None))

    def binaryRecords(self, path: PathName, recordLength: int) -> RDD[bytes]:
        length = arguments.integer("recordLength", recordLength)
        return RDD(self, reading.binary_records(Site.of_caller("binaryRecords"), path, length))

    def pickleFile(self, name: PathName, minPartitions: int | None = None) -> RDD[Any]:
        """What `saveAsPickleFile` wrote. Unpickling runs code: read only files that you trust."""
        return RDD(self, reading.pickled_records(Site.of_caller("pickleFile"), name))

    # Shared variables, and jobs

    def broadcast[T](self, value: T) -> Broadcast[T]:
        return Broadcast(value)

    def accumulator[T](
        self, value: T, accum_param: AccumulatorParam[T] | None = None
    ) -> Accumulator[T]:
        return Accumulator(value, accum_param)

    def runJob[T, U](
        self,
        rdd: RDD[T],
        partitionFunc: Callable[[Iterator[T]], Iterable[U]],
        partitions: Sequence[int] | None = None,
        allowLocal: bool = False,
    ) -> list[U]:
        """All that `partitionFunc` gives for the numbered partitions; by default for each."""

        def collect(pipes: list[Pipe]) -> list[Partition]:
            chosen = pipes if partitions is None else [pipes[index] for index in partitions]
            return self._scheduler.collect(chosen)

        gathered = rdd.mapPartitions(partitionFunc)._act(collect)
        return [record for blocks in gathered for block in blocks for record in block]

    def _rdd(self, plan: Plan) -> RDD[Any]:
        return RDD(self, plan)

    def _as_rdd[T](self, name: str, records: RDD[T] | Iterable[T]) -> RDD[T]:
        if isinstance(records, RDD):
            return records
        if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
            raise TypeError(f"{name} must be an RDD or a list of records, not {records!r}")
        return self.parallelize(records)

    def _partitioner(
        self, count: int | None, function: Callable[[Any], int] = portable_hash
    ) -> Partitioner:
        if function is not portable_hash:
            user_function("partitionFunc", function, "key")
        return Partitioner(self._partition_count(count), function)

    def _partitioning(self, count: int | None) -> Partitioning:
        return Elastic(self._scheduler.parallelism) if count is None else self._partitioner(count)

    def _partition_count(self, asked: int | None, name: str = "numPartitions") -> int:
        if asked is None:
            return self.defaultParallelism
        return arguments.integer(name, asked, most=MAX_PARTITIONS)

    def _file_partitions(self, asked: int | None) -> int:
        return self._partition_count(asked or self.defaultMinPartitions, "minPartitions")


def _sliced(collection: Iterable[Any], count: int) -> list[Partition]:
    if isinstance(collection, range):
        return [[RecordBlock(run, immutable=True)] for run in split_evenly(collection, count)]
    # PySpark deals out whole runs of this size, and `glom` shows where it cuts.
    items = list(collection)
    size = max(1, min(len(items) // count, 1024))
    shares = split_evenly(range(0, len(items), size), count)
    return [[RecordBlock(items[starts.start : starts.stop]).detached()] for starts in shares]
