"""Checking stored runs, and running them again to find out whether a change fixes them."""

from .checks.functions import Fault
from .engine.trial import Replay
from .experiments.batch import Estimate
from .experiments.bisecting import Bisection, bisect
from .experiments.cases import test
from .experiments.comparing import compare
from .experiments.diverging import Divergence
from .experiments.runner import Progress
from .experiments.stored import Experiment, comparison, comparisons
from .experiments.suite import Suite
from .experiments.tracking import Tracker
from .experiments.verdicts import Comparison
from .export import as_bundle, as_request, as_script, as_wire
from .fixing.fix import fix
from .fixing.reading import stored_fix
from .fixing.result import Fix
from .playback.playing import PlaybackMiss, playback
from .scanning.result import Scan
from .scanning.scan import remove_scan, scan
from .single import DryRun, dry_run, replay
from .spec import Edits, Spec

__all__ = [
    "Bisection",
    "Comparison",
    "Divergence",
    "DryRun",
    "Edits",
    "Estimate",
    "Experiment",
    "Fault",
    "Fix",
    "PlaybackMiss",
    "Progress",
    "Replay",
    "Scan",
    "Spec",
    "Suite",
    "Tracker",
    "as_bundle",
    "as_request",
    "as_script",
    "as_wire",
    "bisect",
    "compare",
    "comparison",
    "comparisons",
    "dry_run",
    "fix",
    "playback",
    "remove_scan",
    "replay",
    "scan",
    "stored_fix",
    "test",
]
