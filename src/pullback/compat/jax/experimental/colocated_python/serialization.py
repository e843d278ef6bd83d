"""orbax names this type in annotations, and uses the module only on Pathways clusters."""

from pullback.core.devices import Device

DeviceList = tuple[Device, ...]
