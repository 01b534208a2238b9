"""PSPNet: hszhao/PSPNet. Its BN is also that of TSN, and its Interp is in the core."""

from mpicaffe.core.forks import Fork, Meaning, declare

declare(Fork(__name__, "PSPNet", layers={"BN": Meaning("bn:BN", export="export:bn", blobs=(4,))}))
