"""Has an echo server give chosen answers, each with a chosen confidence."""

import json

from tests.support import record

QUOTE = {"type": ["string", "null"], "x-quote": True}
SCHEMA = record(city=QUOTE, day=QUOTE, sky={"enum": ["sun", "rain", "snow"]})


def trip(city=None, day=None, sky="sun"):
    return {"city": city, "day": day, "sky": sky}


def script(answers):
    """`answers` maps a text to its data and confidence. Any other text is refused."""

    def reply(text):
        if text not in answers:
            return 400, b'{"error": {"message": "it is too long"}}'
        data, confidence = answers[text]
        content = json.dumps(data, ensure_ascii=False)
        choice = {"finish_reason": "stop", "message": {"content": content}}
        if confidence is not None:  # all of the doubt is in the first key
            choice["token_probs"] = [[2, 1], [1, confidence], [len(content.encode()) - 3, 1]]
        return 200, json.dumps({"choices": [choice], "usage": {"prompt_tokens": 30, "completion_tokens": 10}}).encode()

    return reply
