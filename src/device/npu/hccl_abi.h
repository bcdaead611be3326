// The part of HCCL's interface that Rollcast uses. As in abi.h, the tests hold it against Huawei's.
#pragma once

#include "device/npu/abi.h"

#ifdef ROLLCAST_VENDOR_HEADERS
#include <hccl/hccl.h>
#else
// NOLINTBEGIN: the names and the layout are the vendor's.
extern "C" {
enum HcclResult : int {
  HCCL_SUCCESS = 0,
  HCCL_E_PARA = 1,
  HCCL_E_UNAVAIL = 7,
  HCCL_E_TIMEOUT = 9,
  HCCL_E_TCP_CONNECT = 11,
};
enum HcclDataType : int { HCCL_DATA_TYPE_INT8 = 0 };
using HcclComm = void*;
struct HcclRootInfo {
  char internal[4108];
};
// As in version 6. Later releases append fields, and give those their defaults by the version.
struct HcclCommConfig {
  char reserved[24];
  std::uint32_t hcclBufferSize;
  std::uint32_t hcclDeterministic;
  char hcclCommName[128];
  char hcclUdi[128];
  std::uint32_t hcclOpExpansionMode;
  std::uint32_t hcclRdmaTrafficClass;
  std::uint32_t hcclRdmaServiceLevel;
  std::uint32_t hcclWorldRankID;
  std::uint64_t hcclJobID;
};

HcclResult HcclGetRootInfo(HcclRootInfo*);
HcclResult HcclCommInitRootInfoConfig(std::uint32_t, const HcclRootInfo*, std::uint32_t,
                                      const HcclCommConfig*, HcclComm*);
HcclResult HcclBroadcast(void*, std::uint64_t, HcclDataType, std::uint32_t, HcclComm, aclrtStream);
HcclResult HcclCommDestroy(HcclComm);
}
// NOLINTEND
#endif

namespace rollcast::npu {

// What HcclCommConfig's `reserved` holds.
struct ConfigHeader {
  std::size_t size = 312;
  std::uint32_t magic_word = 0xf0f0f0f0;
  std::uint32_t version = 6;
  std::uint64_t reserved = 0;
};

static_assert(sizeof(HcclRootInfo) == 4108);
static_assert(offsetof(ConfigHeader, size) == 0);
static_assert(offsetof(ConfigHeader, magic_word) == 8);
static_assert(offsetof(ConfigHeader, version) == 12);
static_assert(offsetof(ConfigHeader, reserved) == 16);
static_assert(offsetof(HcclCommConfig, reserved) == 0);
static_assert(sizeof(HcclCommConfig::reserved) == sizeof(ConfigHeader));
static_assert(offsetof(HcclCommConfig, hcclBufferSize) == 24);
static_assert(offsetof(HcclCommConfig, hcclDeterministic) == 28);
static_assert(offsetof(HcclCommConfig, hcclCommName) == 32);
static_assert(offsetof(HcclCommConfig, hcclUdi) == 160);
static_assert(offsetof(HcclCommConfig, hcclOpExpansionMode) == 288);
static_assert(offsetof(HcclCommConfig, hcclRdmaTrafficClass) == 292);
static_assert(offsetof(HcclCommConfig, hcclRdmaServiceLevel) == 296);
static_assert(offsetof(HcclCommConfig, hcclWorldRankID) == 300);
static_assert(offsetof(HcclCommConfig, hcclJobID) == 304);
static_assert(304 + sizeof(HcclCommConfig::hcclJobID) == ConfigHeader().size);

}  // namespace rollcast::npu
