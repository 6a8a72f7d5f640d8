// Entry point: renders the page and adds its event listeners.

setListDimensions();
renderHeader();
renderLegend();
renderCriticalPathPanel();
renderFilesPanel();
updateTracks();
showPanel("timeline");
selectAgent(listState.selectedAgent);

addTrackListeners();
addOverviewListeners();
addToolbarListeners();
addTabListeners();
addSearchListeners();
