from tests.trainer.conftest import finished, small  # noqa: F401
