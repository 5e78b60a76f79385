<?xml version="1.0" encoding="UTF-8"?>
<!-- The habits of files in the field: see <queue> below. -->
<allocations>
  <queue name="root">
    <aclSubmitApps> </aclSubmitApps>
    <queue name="etl">
      <weight>1.0</weight>
      <weight><!-- raised for the nightly load -->3</weight>
      <minResources>8192mb,8vcores</minResources>
      <maxResources>90000 mb,0vcores</maxResources>
      <minSharePreemptionTimeout>30</minSharePreemptionTimeout>
      <fairSharePreemptionTimeout>600</fairSharePreemptionTimeout>
      <aclSubmitApps>loader</aclSubmitApps>
      <queueMaxAppsDefault>1</queueMaxAppsDefault>
    </queue>
    <pool name="research">
      <maxResources>40% memory, 50% cpu</maxResources>
      <schedulingMode>DRF</schedulingMode>
      <queue name="etl"/>
      <queue name="students"><maxRunningApps>2</maxRunningApps></queue> # 学生
    </pool>
    <queue name="guests" type="parent"><aclAdministerApps> ops</aclAdministerApps></queue>
  </queue>
  <queue name="default">
    <maxResources>0 mb,0 vcores</maxResources>
  </queue>
  <user name="loader"><maxRunningApps>5</maxRunningApps></user>
  <queuePlacementPolicy><rule name="specified" create="false"/><rule name="reject"/></queuePlacementPolicy>
  <queueMaxAppsDefault>20</queueMaxAppsDefault>
  <defaultQueueSchedulingPolicy>fifo</defaultQueueSchedulingPolicy>
</allocations>
