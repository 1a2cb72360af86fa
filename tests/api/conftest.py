from tests.trainer.conftest import finished

__all__ = ["finished"]
