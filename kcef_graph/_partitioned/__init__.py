"""Tables in Dask partitions. Dask itself is imported only when one is met or asked for."""
