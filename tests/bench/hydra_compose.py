"""hydra_compose.py CONF JOB...: compose the jobs with Hydra, and do nothing else."""

import shutil
import sys
from pathlib import Path

import hydra

if __name__ == "__main__":
    conf, *files = sys.argv[1:]
    with hydra.initialize_config_dir(conf, version_base=None):
        for file in files:
            # Hydra finds a job only in a config folder.
            hydra.compose(Path(shutil.copy(file, conf)).stem)
