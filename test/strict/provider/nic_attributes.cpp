#include "nic_attributes.hpp"

#include "object.hpp"

namespace strict {

class NicAttributes : public Object<NicAttributes, fid_nic> {
 public:
  explicit NicAttributes(NicSetting nic)
      : Object(std::make_shared<std::mutex>(), FI_CLASS_NIC, nullptr, ops()), nic_(std::move(nic)) {
    device_.name = nic_.name.data();
    device_.driver = driver_.data();
    if (nic_.pci) {
      bus_.bus_type = FI_BUS_PCI;
      bus_.attr.pci = *nic_.pci;
    }
    link_.state = FI_LINK_UP;
    fid()->device_attr = &device_;
    fid()->bus_attr = &bus_;
    fid()->link_attr = &link_;
  }

  int control(int command, void* argument) const {
    return command == FI_DUP ? hand_over<NicAttributes>(static_cast<fid_nic**>(argument), nic_)
                             : -FI_ENOSYS;
  }

 private:
  static fi_ops& ops() {
    static fi_ops table = [] {
      fi_ops all = basic_ops<NicAttributes>();
      all.control = unlocked<&NicAttributes::control>;
      all.tostr = nullptr;
      return all;
    }();
    return table;
  }

  NicSetting nic_;
  std::string driver_ = "strict";
  fi_device_attr device_{};
  fi_bus_attr bus_{};
  fi_link_attr link_{};
};

fid_nic* make_nic_attributes(const NicSetting& nic) {
  fid_nic* made = nullptr;
  hand_over<NicAttributes>(&made, nic);
  return made;
}

}  // namespace strict
