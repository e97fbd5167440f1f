"""The base class of mastery tests and diagnostic tests."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator

from cutline.data import serialization
from cutline.data.read_options import Reading
from cutline.display import Result
from cutline.errors import InputError
from cutline.irt.formats.json import JointDesignFileHeader
from cutline.mastery.constraints import ItemPool
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.joint_procedure import JointProcedure
from cutline.mastery.procedure import Procedure
from cutline.mastery.rules.registry import is_registered
from cutline.mastery.session import Session
from cutline.numerics.counter_rng import choose_seed

SKILL_FORMAT = "cutline.skill-test"
"""The ``format`` field of a saved diagnostic test."""
JOINT_FORMAT: str = JointDesignFileHeader.model_fields["format"].default
"""The ``format`` field of a saved multidimensional test."""


class Test(Result):
    """A designed test that can be administered and saved: a `Design`, `JointDesign` or `SkillDesign`.

    Attributes
    ----------
    bank
        The items.
    rules
        The selection criterion, stopping rule, costs and constraints.
    """

    __test__ = False  # Prevents collection by pytest.

    bank: ItemPool
    rules: Procedure

    @property
    @abstractmethod
    def warnings(self) -> tuple[str, ...]:
        """Messages on properties of the design that need the user's attention."""

    @property
    @abstractmethod
    def tables(self) -> DecisionTables:
        """The precomputed tables from which every decision is made."""

    @abstractmethod
    def document(self) -> serialization.SavedDocument:
        """Build the document that `save` writes.

        Returns
        -------
        SavedDocument
            The test with its complete bank.
        """

    def start(self, seed: int | None = None, person: str = "", *, exclude: Iterable[str] = ()) -> Session:
        """Start a session for one candidate.

        Parameters
        ----------
        seed
            The seed of randomized selection and exposure control; by default a random seed.
        person
            The candidate's id. With ``seed`` it determines their random stream.
        exclude
            The names of items or testlets that must not be administered, such as those of an earlier attempt.

        Returns
        -------
        Session
            A session without responses.

        Raises
        ------
        InputError
            If ``exclude`` has an unknown name, or the remaining items cannot satisfy the constraints.
        """
        excluded_names = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        return Session.after(self.tables, choose_seed(seed), str(person), excluded_names, ())

    def save(self, path: serialization.FilePath) -> None:
        """Save the test, with its complete bank, as versioned JSON.

        Parameters
        ----------
        path
            The destination, which is replaced atomically.

        Raises
        ------
        InputError
            If ``select`` or ``rule`` is user-defined, or ``path`` cannot be written.
        """
        if self.rules.has_callbacks or not is_registered(self.rules.stopping_rule):
            raise InputError(
                "A test whose select or rule is user-defined cannot be saved. Save its bank, and call design"
                " again after loading it."
            )
        serialization.save_document(self.document(), path)

    def not_worth_testing(self) -> Iterator[str]:
        """Check whether a verdict from the prior alone has no more expected loss than testing.

        Yields
        ------
        str
            A warning if so. Rules that ignore the item cost yield none.
        """
        if not self.rules.stopping_rule.needs_continuation_risk:
            return
        expected_losses = self.start(0).step.expected_loss.values()
        *verdict_losses, continuation_loss = (loss or 0 for loss in expected_losses)
        if min(verdict_losses) <= continuation_loss:
            yield (
                "At these costs, deciding with no test at all is expected to lose less than testing."
                " Lower item_cost, or check the other settings."
            )


def reject_joint_test(test: Test, operation: str, remedy: str = "Use simulate.") -> None:
    """Refuse a multidimensional test on behalf of an operation that does not support one.

    Parameters
    ----------
    test
        Any test.
    operation
        The name of the operation.
    remedy
        The last sentence of the message.

    Raises
    ------
    InputError
        If ``test`` is a `JointDesign`.
    """
    if isinstance(test.rules, JointProcedure):
        raise InputError(
            f"test is multidimensional ({test.rules.combine}), which {operation} does not support. {remedy}"
        )


def reject_dimension_selection(test: Test, reading: Reading | None) -> None:
    """Refuse ``reading.bank_dimension`` for a multidimensional test, which would ignore it.

    Parameters
    ----------
    test
        Any test.
    reading
        The file options.

    Raises
    ------
    InputError
        If ``test`` is multidimensional and ``reading`` selects a dimension.
    """
    if test.tables.dimension_names and reading is not None and reading.bank_dimension is not None:
        raise InputError(
            f"bank_dimension is {reading.bank_dimension!r}, but a multidimensional test decides on all of its"
            " dimensions. Omit --bank-dimension, or pass it to design for a test of that dimension."
        )
