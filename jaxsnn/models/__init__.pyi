from .coba_ping import coba_ping_network as coba_ping_network
from .conductance import Conductance as Conductance
from .corpus import corpus_network as corpus_network
from .lif import LIF as LIF
from .lif import Leaky as Leaky
from .cuba import CubaLIF as CubaLIF
from .cuba import CubaLeaky as CubaLeaky
