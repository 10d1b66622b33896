"""Text that some layer between a job and its process could take for syntax."""

from hypothesis import strategies as st

HARD = [
    *("", " ", "'", '"', "\\", "\\n", "%s", "a b", "\n", "a\n\n", "\r", "\t", "\x01", "\x7f"),
    *("#", "*", "$", "$$", "$$$", "$(NNODES)", "$$(X)", "${NNODES}", "$HOME", "`id`", "!!", "~"),
    *(";", "&", "$local_rank", "${local_rank}", "${{inputs.x}}", "{inputs.x}", "{outputs.x}"),
    *("{search_space.x}", "--m", "--log", "--", "-", "\U0001f680", "\u2028", "\x85", "\ufeff"),
    *("no", "1e3", "08", "null", "END_OF_SCRIPT", "\nEND_OF_SCRIPT\n", "\n---\n"),
    *("{{ x }}", "{% x %}"),
]
characters = st.characters(codec="utf-8", exclude_characters="\0")
texts = st.lists(st.sampled_from(HARD) | st.text(characters, max_size=4), max_size=4).map("".join)
texts = texts.filter(lambda text: text != "???")
