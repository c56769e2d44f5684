# conda env create --file deploy/environment.yml && conda activate dfda && pip install --no-deps .
# For GPUs, add cupy.
name: dfda
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - bokeh>=3.6
  - cftime>=1.6.4
  - cryptography>=43
  - dask>=2025.9.1
  - dask-jobqueue>=0.9
  - fsspec>=2025.3
  - gcsfs>=2025.3
  - matplotlib-base>=3.9
  - numpy>=2.1
  - openssl
  - pandas>=2.2.3
  - pip
  - s3fs>=2025.3
  - scikit-learn>=1.6
  - scipy>=1.15
  - threadpoolctl>=3.5
  - tqdm>=4.66.3
  - xarray>=2025.7
  - zarr>=3.1.3
