from knapper.compat import get_node_attr

__all__ = ["get_node_attr"]
