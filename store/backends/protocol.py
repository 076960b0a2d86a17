"""What the rest of Runback asks of a database."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...runs.records import Record
from ...wire.jsontext import Json
from ..contents import ByRun, Contents, RunChange

if TYPE_CHECKING:
    from pandas import DataFrame

Progress = Callable[[int, int], object]  # takes how many runs are done, and how many there are


class Result(Protocol):
    """The rows of a query. They can be read once, while its session lasts. Times are UTC and have no zone."""

    @property
    def columns(self) -> list[str]: ...

    def __iter__(self) -> Iterator[tuple[Any, ...]]: ...

    def dataframe(self) -> "DataFrame": ...

    def write_parquet(self, path: Path) -> None: ...


class Session(Protocol):
    """One operation's use of a database.

    Runback's own queries are written in DuckDB's SQL. They read the tables and views of `schema.py`,
    `open_runs (run_id, writer)` and `forgotten (run_id)`.
    """

    def rows(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """The tuples that one of Runback's own queries gives."""
        ...

    def query(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        """As `rows`, for a result that is large, or is wanted with its columns' names."""
        ...

    def rows_of(self, table: str, fields: str, keys: Collection[str]) -> list[Any]:
        """The tuples of a table whose `run_id` is one of these."""
        ...

    def pieces_query(self, keys: Collection[str]) -> tuple[str, list[Any]]:
        """SQL for these keys' rows of `pieces`, in the way that reads the fewest other texts, and its parameters."""
        ...

    def define(self, name: str, query: str, parameters: Sequence[Any] = (), *, materialized: bool = False) -> None:
        """Names a query for the rest of the session. One that has parameters must be `materialized`."""
        ...

    def user_query(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        """A query that someone else wrote, in the database's own SQL. It can read the store, and nothing else."""
        ...

    def read_contents(self, keys: Collection[str]) -> dict[str, Contents]:
        """What is stored under each key, which is a run's id or has a dash. A key with nothing has empty contents."""
        ...

    def write_contents(self, added: Mapping[str, Contents]) -> None:
        """Adds events and pieces that their keys do not have yet."""
        ...

    def delete_contents(self, keys: Collection[str]) -> None:
        """No other key loses anything. The text may stay in the database's files until the next erasure."""
        ...

    def read_held(self, keys: Collection[str]) -> ByRun:
        """The records that `hold` took, for those of the runs that have any."""
        ...

    def hold(self, run_id: str, records: list[Record]) -> bool:
        """Keeps records that may yet be dropped outside the database. False if they are to be stored like others."""
        ...

    def admit(self, keys: Collection[str]) -> set[str]:
        """Records have arrived under these keys. Gives those that were not forgotten."""
        ...

    def extend_run(self, run_id: str, records: list[Record], writer: str | None) -> bool:
        """Adds steps to a long run, and replaces only the rows that they change. False if it must be derived whole."""
        ...

    def save_runs(self, changes: Sequence[RunChange]) -> list[str]:
        """Stores contents and rows. Gives the runs that another process changed meanwhile, to be folded again."""
        ...

    def discard(self, keys: Collection[str]) -> None:
        """Erases all that is stored under these keys, and stops admitting them."""
        ...

    def readmit(self, keys: Collection[str]) -> None:
        """Lets forgotten runs be stored again."""
        ...


class Backend(Protocol):
    """A store's database. Its sessions see everything that has been recorded so far."""

    folder: Path

    def reading(self) -> AbstractContextManager[Session]: ...

    def writing(self) -> AbstractContextManager[Session]: ...

    def fold(self, *, report: bool = True) -> None:
        """Takes in the records that wait. `report` is whether to log the damage that has been found."""
        ...

    def add(self, by_run: ByRun) -> None:
        """Folds these records. Raises `InUse` without waiting, since they can wait in a journal."""
        ...

    def erase(self, find: Callable[[Session], list[str]], *, keep_figures: bool) -> list[str]:
        """Prunes or forgets the runs that `find` gives, so that their text is in no file. Gives their ids."""
        ...

    def least_wanted(self, session: Session, max_bytes: int) -> list[str]:
        """The runs whose transcripts go to bring the database under a size."""
        ...

    def migrate(self) -> list[str]:
        """Brings the schema up to date, and says what it did."""
        ...

    def rebuild(self, on_progress: Progress) -> int:
        """Derives every row again from the records. Gives the number of runs."""
        ...


def as_objects(result: Result) -> list[Json]:
    """A name that several columns have is numbered from its second use."""
    names: list[str] = []
    for position, column in enumerate(result.columns):
        uses = result.columns[:position].count(column)
        names.append(f"{column}_{uses}" if uses else column)
    return [dict(zip(names, row, strict=True)) for row in result]
