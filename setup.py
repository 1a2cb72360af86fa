from setuptools import find_packages, setup

# `kernels/` must not be a package: it would shadow the one that Transformers imports.
KERNEL_PACKAGES = find_packages("kernels")

setup(
    packages=[*find_packages(include=["simreg*"]), *KERNEL_PACKAGES],
    package_dir={"simreg_kernels": "kernels/simreg_kernels"},
    package_data={
        "": ["py.typed"],
        "simreg.runs.recipes": ["*.yaml"],
        "simreg.report": ["*.jinja", "*.css"],
        "simreg.training.ds_configs": ["*.json"],
    },
    install_requires=["torch>=2.11,<3", "triton>=3.6,<4; platform_system == 'Linux'"],
    extras_require={
        "train": [
            "datasets>=4,<7",
            "deepspeed>=0.20,<1",
            "hjson>=3",
            "jinja2>=3.1",
            "matplotlib>=3.9",
            "numpy>=2,<3",
            "openpyxl>=3.1,<4",
            "pandas>=2.2,<4",
            "peft>=0.22,<1",
            "protobuf>=5",
            "psutil>=5",
            "pyarrow>=17",
            "pydantic>=2.10,<3",
            "pyyaml>=6,<7",
            "regex",
            "rich>=13",
            "scikit-learn>=1.8,<2",
            "scipy>=1.13,<2",
            "sentencepiece>=0.2",
            "transformers>=5.17,<6",
            "typer>=0.19,<1",
        ],
        "dev": [
            "accelerate",
            "hypothesis",
            "import-linter",
            "ipykernel",
            "lightning",
            "mlflow-skinny",
            "mypy",
            "nbclient",
            "pytest",
            "pytest-benchmark",
            "pytest-xdist",
            "ruff",
            "selenium>=4.20",
            "tensorboard",
            "types-PyYAML",
            "wandb",
        ],
    },
)
