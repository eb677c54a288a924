// gimbal_signature and gimbal_port
#include "api/handles.h"

size_t gimbal_signature_count(const gimbal_signature *signature, gimbal_side side) {
  switch (side) {
  case GIMBAL_INPUTS: return signature->input_count;
  case GIMBAL_OUTPUTS: return signature->output_count;
  case GIMBAL_OVERRIDABLE: return signature->overridable_count;
  }
  return 0;
}

const gimbal_port *gimbal_signature_port(const gimbal_signature *signature, gimbal_side side,
                                         size_t index) {
  if (index >= gimbal_signature_count(signature, side)) return NULL;
  if (side == GIMBAL_OUTPUTS) return &signature->outputs[index];
  return &signature->inputs[index + (side == GIMBAL_OVERRIDABLE ? signature->input_count : 0)];
}

const char *gimbal_port_name(const gimbal_port *port) { return port->name; }
gimbal_kind gimbal_port_kind(const gimbal_port *port) { return (gimbal_kind)port->declared->kind; }
gimbal_type gimbal_port_type(const gimbal_port *port) { return (gimbal_type)port->declared->type; }
const gimbal_port *gimbal_port_element(const gimbal_port *port) { return port->element; }
int gimbal_port_rank(const gimbal_port *port) { return port->declared->rank; }
bool gimbal_port_is_sparse(const gimbal_port *port) { return port->declared->is_sparse; }
const char *gimbal_port_denotation(const gimbal_port *port) {
  return port->declared->denotation ? port->declared->denotation : "";
}

static DeclaredAxis axis_of(const gimbal_port *port, int axis) {
  return axis >= 0 && axis < port->declared->rank ? port->declared->axes[axis] : (DeclaredAxis){-1};
}

int64_t gimbal_port_size(const gimbal_port *port, int axis) { return axis_of(port, axis).size; }
const char *gimbal_port_symbol(const gimbal_port *port, int axis) {
  return axis_of(port, axis).symbol;
}

const char *gimbal_signature_field(const gimbal_signature *signature, gimbal_field field) {
  switch (field) {
  case GIMBAL_PRODUCER: return signature->producer;
  case GIMBAL_DOMAIN: return signature->domain;
  case GIMBAL_DESCRIPTION: return signature->description;
  case GIMBAL_GRAPH_NAME: return signature->graph_name;
  case GIMBAL_GRAPH_DESCRIPTION: return signature->graph_description;
  }
  return "";
}

int64_t gimbal_signature_version(const gimbal_signature *signature) { return signature->version; }

bool gimbal_signature_property(const gimbal_signature *signature, size_t index, const char **key,
                               const char **value) {
  if (index >= (size_t)signature->property_count) return false;
  *key = signature->properties[index].key;
  *value = signature->properties[index].value;
  return true;
}
