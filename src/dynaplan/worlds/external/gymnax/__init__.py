"""JAX environments with gymnax's interface. Imported only on demand; gymnax itself need not be installed."""
