#pragma once

#include <rdma/fabric.h>

#include "settings.hpp"

namespace strict {

/// The `nic` of an fi_info, which fi_dupinfo copies and fi_freeinfo frees.
fid_nic* make_nic_attributes(const NicSetting& nic);

}  // namespace strict
