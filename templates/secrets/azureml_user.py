"""Ask for a token on behalf of the user who submitted the job."""

import os


def token(resource):
    return call(os.environ["OBO_ENDPOINT"] + "?resource=" + resource, {}, local=True)
