"Hands the metadata in settings.ini to the build."

from configparser import ConfigParser
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class Settings(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        ini = ConfigParser(interpolation=None)
        ini.read_string(Path(self.root, "settings.ini").read_text("utf-8"))
        project = ini["project"]
        metadata.update(
            version=project["version"],
            description=project["description"],
            authors=[{"name": project["author"]}],
            license=project["license"],
            keywords=project["keywords"].split(),
            dependencies=project["requirements"].strip().splitlines(),
        )
        metadata["optional-dependencies"] = {name: needs.split() for name, needs in ini["extras"].items()}
