"""`compare`, and the measurements that answer its three questions."""
