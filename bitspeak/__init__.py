"""A lab for emergent communication, with the bits physically on the wire.

Each command is the function of the same name, and returns what its `--json` prints.
"""

from typing import TYPE_CHECKING

from bitspeak_core.api import create_lazy_loader

if TYPE_CHECKING:
    from analysis.commands.analyze import analyze as analyze
    from analysis.commands.compare import compare as compare
    from analysis.commands.export import export as export
    from bitspeak import faults as faults
    from bitspeak import metrics as metrics
    from bitspeak_core.errors import BadInput as BadInput
    from bitspeak_core.errors import BitspeakError as BitspeakError
    from orchestrator.commands.certs import certs as certs
    from orchestrator.commands.check import check as check
    from orchestrator.commands.eval import eval as eval
    from orchestrator.commands.fault import fault as fault
    from orchestrator.commands.load import load as load
    from orchestrator.commands.reproduce import reproduce as reproduce
    from orchestrator.commands.serve import serve as serve
    from orchestrator.commands.status import status as status
    from orchestrator.commands.stress import stress as stress
    from orchestrator.commands.sweep import sweep as sweep
    from orchestrator.commands.train import train as train
    from orchestrator.commands.watch import watch as watch
    from orchestrator.processes.services import Services as Services

# Each name is imported on first use, so that neither `import bitspeak` nor `--help` waits for it.
_MODULE_BY_NAME = {
    "analyze": "analysis.commands.analyze",
    "compare": "analysis.commands.compare",
    "export": "analysis.commands.export",
    "certs": "orchestrator.commands.certs",
    "check": "orchestrator.commands.check",
    "eval": "orchestrator.commands.eval",
    "fault": "orchestrator.commands.fault",
    "load": "orchestrator.commands.load",
    "reproduce": "orchestrator.commands.reproduce",
    "serve": "orchestrator.commands.serve",
    "status": "orchestrator.commands.status",
    "stress": "orchestrator.commands.stress",
    "sweep": "orchestrator.commands.sweep",
    "train": "orchestrator.commands.train",
    "watch": "orchestrator.commands.watch",
    "faults": "bitspeak.faults",
    "metrics": "bitspeak.metrics",
    "Services": "orchestrator.processes.services",
    "BadInput": "bitspeak_core.errors",
    "BitspeakError": "bitspeak_core.errors",
}
__all__ = list(_MODULE_BY_NAME)
__getattr__, __dir__ = create_lazy_loader(__name__, _MODULE_BY_NAME)
