"""Intel Caffe: intel/caffe. The core reads the fields that mark its files; this is for the rest."""

from mpicaffe.core.forks import Fork, declare

declare(Fork(__name__, "Intel Caffe", adapt="defaults:adapt"))
