"""The `promote` and `rollback` jobs, which switch the model that a registry has in service."""

import secrets
from contextlib import nullcontext
from pathlib import Path

from pydantic import BaseModel

from repsnet.comparison.outputs import HELD_OUT
from repsnet.comparison.promotion import Promotion, judge
from repsnet.data.dataset import Dataset
from repsnet.errors import RepsNetError
from repsnet.inference.metadata import RUN_STARTED, find_index, index_uri, open_model, own_mirror
from repsnet.inference.publishing import ModelFiles, copy_model, publish_without_index
from repsnet.inference.registry import VERSIONS, Registry, Switch
from repsnet.progress import say
from repsnet.retrieval.io import StoredIndex
from repsnet.storage import disk, files
from repsnet.storage.artefact import kind_of
from repsnet.storage.holds import holding
from repsnet.storage.lease import lease


class Rollback(BaseModel):
    registry: str
    model: str  # the fingerprint of the one that is now in service
    version: str  # its own folder


def promote(
    candidate: str,
    current: str,
    dataset: str,
    *,
    to: str | None = None,
    split: str = "validation",
    dry_run: bool = False,
    on_ray: bool = True,
    address: str | None = None,
) -> Promotion:
    """Judge the candidate, and put it in service at `to`, or at `current` if that is a registry.

    With `on_ray`, and a cluster, the models answer there.
    """
    candidate, current = open_model(candidate)[0].uri, files.absolute(current)
    to = files.absolute(to) if to else current if Registry.at(current).switches else None
    registry = Registry.at(to) if to else None  # as it is before the judging, which takes long
    serving = model_in(to) if to else None
    if to != current and files.is_empty(current) and not files.exists(current):
        raise RepsNetError(
            f"{current}: no such model. Check the path; or, for a first promotion, give the same "
            "new folder as CURRENT and as --to."
        )
    rival = serving if to == current else open_model(current)[0].uri
    _check(candidate, rival, serving, split)
    from repsnet.orchestration.predict import answering

    with holding(dataset) as held, answering((), address) if on_ray else nullcontext() as answer:
        data = Dataset(held)
        result = judge(candidate, rival, data, data.require(split), answer)
    if registry and (version := _rolled_back(registry, candidate)):
        result.promoted = False
        result.reasons.append(
            f"The candidate was rolled back. `repsnet rollback {registry.uri} --version {version}` "
            "puts it in service again."
        )
    if registry and result.promoted and not dry_run:
        _switch(registry, serving, candidate, rival, result)
    return result


def rollback(uri: str, version: int | None = None) -> Rollback:
    """Put a version in service, unjudged: by default the one that the present one replaced."""
    registry = Registry.at(files.absolute(uri))
    if not registry.switches:
        raise RepsNetError(
            f"{registry.uri} is not a model registry. Give the folder that `repsnet promote` "
            "switched."
        )
    if version is None:
        order = [switch.version for switch in registry.switches]
        if not (first := order.index(order[-1])):
            raise RepsNetError(f"{registry.uri} had no model before this one to roll back to.")
        version = order[first - 1]
    if version not in registry.versions:
        raise RepsNetError(
            f"--version {version}: {registry.uri} has versions 1 to {registry.versions[-1]}."
        )
    model, card = open_model(registry.folder(version))
    find_index(model.uri, card)
    if model.uri != registry.in_service:
        registry.record(Switch(action="rolled back", version=version, model=model.fingerprint))
    return Rollback(registry=registry.uri, model=model.fingerprint, version=model.uri)


def model_in(to: str) -> str | None:
    """The model that a server of this folder has, or None if a registry can be started there."""
    kind = kind_of(to) or ("run" if files.exists(files.join(to, RUN_STARTED)) else None)
    if files.exists(to) or kind not in (None, "run", "model"):
        raise RepsNetError(f"{to} is a {kind or 'file'}. Promote to a folder of its own.")
    return open_model(to)[0].uri if kind or Registry.at(to).switches else None


def _check(candidate: str, rival: str | None, serving: str | None, split: str) -> None:
    if split not in HELD_OUT:
        raise RepsNetError(f"--split {split}: give {' or '.join(HELD_OUT)}.")
    if not kind_of(index_uri(candidate)):
        raise RepsNetError(
            f"{candidate} has no index. Copy the whole folder; or, if it was imported, import it "
            "with --data."
        )
    if serving and rival and not (_is_same(serving, rival) or _is_same(serving, candidate)):
        raise RepsNetError(
            f"--to has another model in service ({serving}) than CURRENT, and the candidate must "
            "be compared with the one that it replaces. Give that folder as CURRENT too."
        )


def _is_same(one: str, other: str) -> bool:
    """Whether two models have the same weights. Removing a patient changes only the fingerprint."""
    return not _fingerprints(one).isdisjoint(_fingerprints(other))


def _fingerprints(uri: str) -> set[str]:
    model, card = open_model(uri)
    index = find_index(model.uri, card)
    return StoredIndex(index).for_model(model.fingerprint).models if index else {model.fingerprint}


def _rolled_back(registry: Registry, candidate: str) -> int | None:
    """The candidate's version, if a person took it out of service. No schedule may undo that."""
    own, switches = _fingerprints(candidate), registry.switches
    last = max((n for n, switch in enumerate(switches) if switch.model in own), default=None)
    if last is not None and switches[last + 1 :] and switches[last + 1].action == "rolled back":
        return switches[last].version
    return None


def _switch(
    seen: Registry, serving: str | None, candidate: str, rival: str | None, result: Promotion
) -> None:
    """Copy the candidate in, and then write the record. Until that write, readers see no change."""
    link = Path(seen.uri)
    # A link leads to a run that has a name of its own, which must go on meaning its own model.
    relinks = not seen.switches and not files.is_remote(seen.uri) and link.is_symlink()
    uri = f"{seen.uri}.registry" if relinks else seen.uri
    with lease(files.join(uri, VERSIONS)):
        if Registry.at(seen.uri).etag != seen.etag:
            result.promoted = False
            result.reasons.append(
                "Another job switched the model in service meanwhile. Promote again, to compare "
                "with that one."
            )
            return
        registry = Registry.at(uri)
        if serving and _is_same(serving, candidate):
            say("The candidate is in service already.")
        else:
            # Held until the switch, or a patient's removal could miss the new version.
            with lease(index_uri(serving)) if serving else nullcontext():
                registry.record(*_new_versions(registry, seen, candidate, serving or rival, result))
            if relinks:
                _relink(link, Path(uri))
    result.registry, result.version = seen.uri, open_model(seen.uri)[0].uri


def _new_versions(
    registry: Registry, seen: Registry, candidate: str, earlier: str | None, result: Promotion
) -> list[Switch]:
    number, switches = len(registry.versions) + 1, []
    if earlier and not seen.switches:  # the way back
        kept = _copy(earlier, registry.folder(number), registry.in_service)
        switches.append(Switch(action="adopted", version=number, model=kept, source=earlier))
        number += 1
    _copy(candidate, registry.folder(number), earlier)
    promoted = Switch(
        action="promoted",
        version=number,
        model=result.candidate,
        source=candidate,
        dataset=result.dataset,
        split=result.split,
        patients=result.patients,
        scores=result.scores,
    )
    if result.candidate not in _fingerprints(registry.folder(number)):
        raise RepsNetError(f"{candidate} was replaced while this job ran. Run the job again.")
    return [*switches, promoted]


def _copy(source: str, target: str, earlier: str | None) -> str:
    """Copy a model with its index and its own backbones, and return the source's fingerprint."""
    files.remove_tree(target)  # what a killed promotion left
    model, card = open_model(source)
    for name in files.list_files(own_mirror(source)):
        files.copy(files.join(own_mirror(source), name), files.join(own_mirror(target), name))
    if find_index(source, card):
        copy_model(source, target, earlier)
    else:
        publish_without_index(target, ModelFiles.of(model, card))
    return model.fingerprint


def _relink(link: Path, target: Path) -> None:
    new = link.with_name(f".{link.name}-{secrets.token_hex(4)}")
    with disk.translate_errors(link):
        new.symlink_to(target.name)
        new.replace(link)
