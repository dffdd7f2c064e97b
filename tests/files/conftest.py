import pytest

from anon_jax.errors import UserError
from anon_jax.files import user_files


@pytest.fixture
def rewrite():
    """Rewrites each text of a file with a function, and returns the output's path and the notices."""

    def rewrite(path, change=lambda text: text.replace("secret", "plain"), **cells):
        output = path.with_stem(f"{path.stem}-out")
        with user_files.opened(str(path)) as table:
            (key,) = table.text_keys
            texts = table.texts(key)
            changes = ({key: change(text)} | cells for text in texts)
            rewrites = ((text, change(text)) for text in texts if text and change(text) != text)
            table.write(str(output), changes, {name: type(cell) for name, cell in cells.items()}, rewrites)
            return output, "\n".join(table.notices()).replace(str(path), "")

    return rewrite


@pytest.fixture
def refused():
    """Opens a file that must be refused in one line that names it, and returns the rest of that line."""

    def refused(path):
        with pytest.raises(UserError) as caught, user_files.opened(str(path)):
            pass
        assert str(caught.value).startswith(str(path))
        message = str(caught.value).removeprefix(str(path))
        assert "secret" not in message and "\n" not in message
        return message

    return refused
