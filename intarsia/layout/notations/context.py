"""What a layout's text may leave out, and the caller may supply."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.errors import BadInputError
from intarsia.layout.mesh import Mesh


@dataclass(frozen=True)
class NotationContext:
    shape: tuple[int, ...] | None = None
    mesh: Mesh | None = None

    def need_rank(self) -> int:
        if self.shape is None:
            raise BadInputError("this needs the tensor's shape; give it, as in --shape 4,8")
        return len(self.shape)

    def need_mesh(self) -> Mesh:
        if self.mesh is None:
            raise BadInputError("this needs the device mesh; give it, as in --mesh x=2,y=4")
        return self.mesh

    def check_own_mesh(self, own: Mesh) -> None:
        """For text that holds its mesh. One device of the caller's mesh suits it too."""
        if self.mesh in (None, own) or (not own.rank and own.device_ids[0] in self.need_mesh().device_ids):
            return
        raise BadInputError(f"the layout is on the mesh {own}, but the mesh {self.mesh} is also given; use one mesh")
