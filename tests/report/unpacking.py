"""The data that a report embeds for its script."""

import base64
import gzip
import json
import re


def unpack_value(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


def read_data(page):
    return json.loads(re.search('id="data">([^<]*)', page)[1])


def read_terms(page):
    return unpack_value(re.search('id="terms">([^<]*)', page)[1])["columns"]["term"]
