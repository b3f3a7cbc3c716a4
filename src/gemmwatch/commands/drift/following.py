"""Which of a recording's tokens another run can be forced through."""

from collections.abc import Mapping

from gemmwatch.commands.drift.recording import Recording, Token
from gemmwatch.errors import CannotRun


def path_of(leader: Recording, ids: Mapping[bytes, int]) -> list[Token]:
    """The leader's tokens, up to the first that neither has an id nor gets one from `ids`.

    A server may run the tokens of one character together, and then there is no telling them.
    """
    steps, path = leader.steps, []
    if not len(steps):
        raise CannotRun("the recording to follow has only text, as its server gave no logprobs")
    if drops_spaces(leader):
        raise CannotRun("the recording to follow does not identify its tokens: they lack spaces")
    for position in range(len(steps)):
        token = steps.token(position)
        id = token.id
        if id is None and steps.scored[position] and is_legible(token):
            id = ids.get(token.data)
        if id is None:
            break
        path.append(Token(id, token.data))
    if not path:
        raise CannotRun("the recording to follow does not say which token it begins with")
    return path


def drops_spaces(recording: Recording) -> bool:
    """A server that decodes SentencePiece tokens one at a time loses the space before each."""
    steps = recording.steps
    text, chosen = recording.text.strip().encode(errors="replace"), steps.data()
    if recording.forced:  # its tokens are the leader's, and only its candidates are its own
        best = steps.top[steps.scored, 0]
        text, chosen = steps.data(), b"".join(steps.vocabulary[place].data for place in best)
    return not steps.has_ids and b" " in text and b" " not in chosen


def is_legible(token: Token) -> bool:
    """Whether its bytes alone identify it. Servers blank or mangle parts of characters."""
    return bool(token.data) and "\ufffd" not in token.data.decode(errors="replace")
