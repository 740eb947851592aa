"""Prints a chat template for llama-server that gives SmolLM2 its tools as it was trained to.

Its stock template drops them. The prompt is that of its model card, which knows no final answer in
words, and llama-server takes no empty list of calls. So two sentences on answering are added.
"""

import re
from threading import Event

from journeyman.models.local import hub

NO_CALL = "If no function call is needed, answer in plain words instead."
TEMPLATE = """\
{% macro text(m) %}{% if m.content is string %}{{ m.content }}\
{% else %}{% for part in m.content or [] %}{{ part.text }}{% endfor %}{% endif %}{% endmacro %}\
{% set has_system = messages[0].role == 'system' %}\
<|im_start|>system
{% if has_system %}{{ text(messages[0]) }}{% if tools %}{{ '\\n\\n' }}{% endif %}{% endif %}\
{% if tools %}PROMPT{% elif not has_system %}You are a helpful assistant.{% endif %}<|im_end|>
{% for m in messages %}\
{% if m.role == 'tool' %}\
{% if loop.first or messages[loop.index0 - 1].role != 'tool' %}<|im_start|>user
{% endif %}<tool_response>{{ text(m) }}</tool_response>
{% if loop.last or messages[loop.index0 + 1].role != 'tool' %}\
Call another function only if you still need one. Otherwise answer my question in plain words, \
with no tool call.<|im_end|>
{% endif %}\
{% elif not (loop.first and has_system) %}<|im_start|>{{ m.role }}
{{ text(m) }}{% if m.tool_calls %}<tool_call>[{% for call in m.tool_calls %}\
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\
{% if not loop.last %}, {% endif %}{% endfor %}]</tool_call>{% endif %}<|im_end|>
{% endif %}{% endfor %}\
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

if __name__ == "__main__":
    folder = hub.download("HuggingFaceTB/SmolLM2-1.7B-Instruct", ["README.md"], Event())
    card = (folder / "README.md").read_text(encoding="utf-8")
    [prompt] = re.findall(r'system_prompt = Template\("""(.*?)"""', card, re.DOTALL)
    prompt = re.sub("If no function call is needed.*", NO_CALL, prompt)
    print(TEMPLATE.replace("PROMPT", prompt.replace("{{ tools }}", "{{ tools | tojson }}")), end="")
