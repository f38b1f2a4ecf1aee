"""Spares Hydra and OmegaConf from repeating themselves over the many commands that one test process runs.

Each result is remembered by the whole of its input, and handed out as a copy. Commands in a process of their own run
without any of this, and test_config.py holds the two against each other.
"""

import io
from collections import defaultdict
from copy import deepcopy
from functools import cache

from hydra._internal import defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, ListConfig, Node, OmegaConf, grammar_parser

_interpolation_map = defaults_list._create_interpolation_map
_load = OmegaConf.load
_merge_defaults = ConfigLoaderImpl._compose_config_from_defaults_list
_parse_rule = OverridesParser.parse_rule
_merged = {}
_parsed = {}


def apply(patch):
    patch.setattr(DictConfig, "__deepcopy__", _copy_config)
    patch.setattr(ListConfig, "__deepcopy__", _copy_config)
    # Hydra copies the whole store for each composition, although the store hands out copies anyway.
    patch.setattr(ConfigStore, "__deepcopy__", lambda store, memo: store, raising=False)
    patch.setattr(defaults_list, "_create_interpolation_map", _interpolation_map_if_needed)
    patch.setattr(OmegaConf, "load", staticmethod(_load_once))
    patch.setattr(ConfigLoaderImpl, "_compose_config_from_defaults_list", _merge_defaults_once)
    patch.setattr(OverridesParser, "parse_rule", _parse_rule_once)
    parse_interpolation = cache(grammar_parser.parse)
    patch.setattr("omegaconf.base.parse", parse_interpolation)
    patch.setattr("omegaconf._utils.parse", parse_interpolation)


def _copy_config(config, memo):
    return _copy_node(config, config._parent)


def _copy_node(node, parent):
    """What `deepcopy` gives, without its general machinery for every field of every node."""
    metadata = _shallow_copy(node._metadata)
    metadata.flags = dict(metadata.flags)
    metadata.resolver_cache = deepcopy(metadata.resolver_cache) if metadata.resolver_cache else defaultdict(dict)
    copy = _shallow_copy(node)
    fields = copy.__dict__
    fields.update(_metadata=metadata, _parent=parent, _flags_cache=None)
    content = fields.get("_content")
    if isinstance(content, dict):
        fields["_content"] = {key: _copy_node(child, copy) for key, child in content.items()}
    elif isinstance(content, list):
        fields["_content"] = [_copy_node(child, copy) for child in content]
    elif content is not None and isinstance(content, Node):
        fields["_content"] = _copy_node(content, copy)
    return copy


def _shallow_copy(original):
    copy = object.__new__(type(original))
    copy.__dict__.update(original.__dict__)
    return copy


def _interpolation_map_if_needed(overrides, defaults, self_added):
    if any(each.is_interpolation() for each in defaults):
        return _interpolation_map(overrides, defaults, self_added)
    return None


def _load_once(file):
    if not isinstance(file, io.TextIOBase):
        return _load(file)
    return deepcopy(_load_text(file.read(), getattr(file, "name", "<file>")))


@cache
def _load_text(text, name):
    stream = io.StringIO(text)
    stream.name = name  # for YAML's error messages
    return _load(stream)


def _merge_defaults_once(loader, defaults, repo):
    key = tuple((each.config_path, each.package, repr(repo.load_config(each.config_path))) for each in defaults)
    if key not in _merged:
        _merged[key] = _merge_defaults(loader, defaults, repo)
    return deepcopy(_merged[key])


def _parse_rule_once(parser, text, rule_name):
    if "(" in text:  # a function such as shuffle() may give another result each time
        return _parse_rule(parser, text, rule_name)
    if (text, rule_name) not in _parsed:
        _parsed[text, rule_name] = _parse_rule(parser, text, rule_name)
    return deepcopy(_parsed[text, rule_name])
