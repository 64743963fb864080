use maptools_schemas::prost::Message;
use maptools_schemas::v1::maptools_service_client::MaptoolsServiceClient;
use maptools_schemas::v1::{model_params::Storage, GetServerInfoRequest, Mapping};

#[allow(dead_code)]
async fn ask_server(address: String) -> Option<String> {
    let mut client = MaptoolsServiceClient::connect(address).await.ok()?;
    Some(client.get_server_info(GetServerInfoRequest {}).await.ok()?.into_inner().tool_version)
}

fn main() {
    let bytes = std::fs::read(std::env::args().nth(1).unwrap()).unwrap();
    let mapping = Mapping::decode(bytes.as_slice()).unwrap();
    let tiles = mapping.deployment.unwrap().tiles;
    let sites: u32 = tiles.iter().flat_map(|tile| &tile.position).map(|at| at.x + 100 * at.y).sum();
    let Some(Storage::InlineData(weights)) = mapping.params.unwrap().storage else { panic!() };
    println!("{} {} {sites} {}", mapping.format_version.unwrap().minor, tiles.len(), weights.len());
}
