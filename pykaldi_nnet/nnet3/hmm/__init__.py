"""The part of an acoustic model that is not the network: phone topologies and transitions."""
