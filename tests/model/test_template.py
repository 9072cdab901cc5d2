import pytest
import transformers

from ferrule import Refusal
from ferrule.admission.chat import read_messages
from ferrule.model.template import ChatOptions, ChatTemplate
from tests.support import SMALL

MESSAGES = [{"role": "user", "content": "Hi <b>"}, {"role": "assistant", "content": "Well,"}]


@pytest.mark.parametrize(
    "options", [{"add_generation_prompt": True}, {"add_generation_prompt": False}, {"continue_final_message": True}]
)
def test_rendering_matches_transformers(options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL)
    ours = ChatTemplate(tokenizer.chat_template, {}).render(read_messages(MESSAGES), ChatOptions(**options))
    assert ours == tokenizer.apply_chat_template(MESSAGES, tokenize=False, **options)


def test_templates_get_the_helpers_that_they_expect():
    source = "{{ bos_token }}{% generation %}{{ messages[0].content | tojson }}{% endgeneration %}{{ mood }}"
    options = ChatOptions(chat_template_kwargs={"mood": "é"})
    assert ChatTemplate(source, {"bos_token": "<s>"}).render(MESSAGES, options) == '<s>"Hi <b>"é'


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_fails_is_a_refusal(source, why):
    with pytest.raises(Refusal, match=why):
        ChatTemplate(source, {}).render(MESSAGES, ChatOptions())
